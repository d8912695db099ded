"""Certificates, and an Apache Kafka that asks for them, for passwords and for tokens."""

import json
import struct
import time
from base64 import urlsafe_b64encode
from pathlib import Path

from . import process
from .apache import ApacheKafka
from .process import HOST

SECURITY = "org.apache.kafka.common.security"
CREATE_ACLS = 30
TOPIC, LITERAL, ALLOW = 2, 3, 3
WRITE, DESCRIBE = 4, 8


def certificate(folder: Path, name: str) -> Path:
    """For this host, with `name` as its subject. It signs itself, and its key is in the same file."""
    pem = folder / f"{name}.pem"
    process.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                 "-keyout", pem, "-out", pem, "-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{HOST}"])
    return pem


def token(user: str, lifetime_s: int = 3600) -> str:
    """As Kafka's built-in validator takes it: unsigned."""
    now = int(time.time())
    parts = [{"alg": "none"}, {"sub": user, "iat": now - 7200, "exp": now + lifetime_s}]
    return "".join(urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class SecuredKafka(ApacheKafka):
    """Has the listeners TLS, MUTUAL and SASL, all with TLS. The user `relay` logs in with `client`, with
    `password` or with a token. A topic is open to everyone until it has a rule."""

    def __init__(self, folder: Path, password: str) -> None:
        self.server = certificate(folder, "broker")
        self.client = certificate(folder, "relay")
        logins = {
            "plain": f'{SECURITY}.plain.PlainLoginModule required user_relay="{password}";',
            "scram-sha-512": f"{SECURITY}.scram.ScramLoginModule required;",
            "oauthbearer": f'{SECURITY}.oauthbearer.OAuthBearerLoginModule required '
                           'unsecuredLoginStringClaim_sub="broker";',
        }
        super().__init__(
            listeners={"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL"},
            format_arguments=["--add-scram", f"SCRAM-SHA-512=[name=relay,password={password}]"],
            properties={
                "ssl.keystore.type": "PEM", "ssl.keystore.location": self.server,
                "ssl.truststore.type": "PEM", "ssl.truststore.location": self.client,
                "listener.name.mutual.ssl.client.auth": "required",
                "sasl.enabled.mechanisms": ",".join(logins).upper(),
                **{f"listener.name.sasl.{name}.sasl.jaas.config": login for name, login in logins.items()},
                "connection.failed.authentication.delay.ms": 0,
                "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
                "allow.everyone.if.no.acl.found": "true",
                "super.users": "User:ANONYMOUS",
            })

    def allow(self, user: str, operation: int, topic: str) -> None:
        """As kafka-acls.sh --add. This client library lacks the request, so it is written out here."""
        def string(text: str) -> bytes:
            return struct.pack(">h", len(text)) + text.encode()

        reply = self._ask(1, struct.pack(">hhihib", CREATE_ACLS, 1, 0, -1, 1, TOPIC) + string(topic) +
                          bytes([LITERAL]) + string(f"User:{user}") + string("*") + bytes([operation, ALLOW]))
        if reply[12:14] != bytes(2):
            raise RuntimeError(f"the rule for {topic} was not added: {reply!r}")

    def codecs(self, topic: str) -> set[int]:
        """The compression codec of each partition's first batch, by Kafka's numbers."""
        segments = [path.read_bytes() for path in self.folder.glob(f"1.data/{topic}-*/*.log")]
        return {segment[22] & 7 for segment in segments if segment}
