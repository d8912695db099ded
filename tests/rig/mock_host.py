"""Hosts librdkafka's mock cluster. Prints its addresses, then runs one JSON command a line until EOF."""

import ctypes
import json
import sys


def main(brokers: int) -> None:
    library = ctypes.CDLL("librdkafka.so.1")
    for name in ("conf_new", "new", "mock_cluster_new"):
        getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p

    error = ctypes.create_string_buffer(512)
    size = ctypes.c_size_t(len(error))
    conf = ctypes.c_void_p(library.rd_kafka_conf_new())
    # The brokers' sockets take this handle's settings. With Nagle, a round trip lasts 40 ms.
    for name, value in ((b"socket.nagle.disable", b"true"), (b"log_level", b"3")):
        library.rd_kafka_conf_set(conf, name, value, error, size)
    handle = ctypes.c_void_p(library.rd_kafka_new(0, conf, error, size))
    cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(handle, brokers))
    print(library.rd_kafka_mock_cluster_bootstraps(cluster).decode(), flush=True)

    for line in sys.stdin:
        name, *arguments = json.loads(line)
        # Whole registers, since some of these parameters are size_t.
        values = [each.encode() if isinstance(each, str) else ctypes.c_long(each) for each in arguments]
        print(getattr(library, f"rd_kafka_mock_{name}")(cluster, *values), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
