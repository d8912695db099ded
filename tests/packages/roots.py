"""Usage: roots.py RELEASE. Makes a Debian release's roots, and builds the packages. Run before the tests.

Two roots a release are cached: `system` is a server that has never seen a compiler, and is what the tests
boot; in `builder`, its copy, an ordinary user builds a copy of this checkout. Delete the cache to start over.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import IO

import readme

CODENAMES = {"debian12": "bookworm", "debian13": "trixie"}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "outboxd" / "packages"
USER = "admin"
CLONE = f"/home/{USER}/outboxd"
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
SERVER_PACKAGES = "systemd,systemd-sysv,dbus,postgresql,sudo,make,bash-completion,ca-certificates"
SHORTCUTS = ["--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/locale/*",
             "--skip=cleanup/apt/lists"]

SET_UP = f"""
useradd --create-home --shell /bin/bash {USER}
echo '{USER} ALL=(ALL:ALL) NOPASSWD: ALL' > /etc/sudoers.d/{USER}
echo '127.0.0.1 localhost' $(hostname) > /etc/hosts
echo 'APT::Get::Assume-Yes "true";' > /etc/apt/apt.conf.d/90yes
echo 'man-db man-db/auto-update boolean false' | debconf-set-selections
"""


def system(release: str) -> Path:
    return CACHE / release / "system"


def builder(release: str) -> Path:
    return CACHE / release / "builder"


def clone(release: str) -> Path:
    return builder(release) / CLONE.lstrip("/")


def package(release: str, pattern: str) -> Path:
    (path,) = (clone(release) / "build").glob(pattern)
    return path


def as_user(command: str) -> list[str]:
    return ["runuser", "--login", USER, "--command", f"cd {CLONE} && {command}"]


def apt_sources(codename: str) -> list[str]:
    """This machine's Debian mirror. On another distribution there is none, and mmdebstrap picks one."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    return [f"deb {uri} {codename} main" for uri in subprocess.check_output(query, text=True).split()[:1]]


class Preparation:
    def __init__(self, release: str, log: IO[bytes]) -> None:
        self.release = release
        self.log = log

    def run(self, *argv: str | Path) -> None:
        subprocess.run(argv, input=b"", stdout=self.log, stderr=self.log, env=ENVIRONMENT, check=True)

    def run_in(self, root: Path, *argv: str) -> None:
        """In its own PID namespace, so that nothing a package starts outlives the command."""
        self.run("unshare", "--pid", "--kill-child", "--mount-proc", f"--root={root}", *argv)

    def make_roots(self) -> None:
        done = CACHE / self.release / "made-from"
        codename = CODENAMES[self.release]
        recipe = SERVER_PACKAGES + SET_UP
        if done.exists() and done.read_text() == recipe:
            return
        self.run("rm", "-rf", "--one-file-system", system(self.release), builder(self.release), done)
        self.run("mmdebstrap", "--variant=apt", *SHORTCUTS, f"--include={SERVER_PACKAGES}",
                 codename, system(self.release), *apt_sources(codename))
        self.run_in(system(self.release), "sh", "-ec", SET_UP)
        self.run("cp", "-a", system(self.release), builder(self.release))
        done.write_text(recipe)

    def build(self) -> None:
        """Builds what a clone would hold, with the changes not yet committed."""
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        names = subprocess.check_output(listing, cwd=readme.CHECKOUT)
        shutil.rmtree(clone(self.release), ignore_errors=True)
        for name in map(os.fsdecode, names.split(b"\0")):
            if (readme.CHECKOUT / name).is_file():
                (clone(self.release) / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(readme.CHECKOUT / name, clone(self.release) / name)
        self.run_in(builder(self.release), "chown", "-R", f"{USER}:", CLONE)
        self.run_in(builder(self.release), *as_user(f"export WERROR=1; {readme.BUILD} && make rpm"))

    def download_dependencies(self) -> None:
        """The booted system has no network, so apt must find in its cache what it will ask for."""
        shutil.copy(package(self.release, "outboxd_*.deb"), system(self.release) / "tmp/outboxd.deb")
        self.run_in(system(self.release), "sh", "-ec",
                    "apt-get update; apt-get install --download-only /tmp/*.deb rpm; rm /tmp/*.deb")


def prepare(release: str) -> bool:
    path = CACHE / release / "log"
    path.parent.mkdir(parents=True, exist_ok=True)
    print(f"{release}: building the packages; the log is {path}", flush=True)
    with path.open("wb") as log:
        preparation = Preparation(release, log)
        try:
            preparation.make_roots()
            preparation.build()
            preparation.download_dependencies()
        except subprocess.CalledProcessError as error:
            print(*path.read_text(errors="replace").splitlines()[-40:], f"{release}: {error}", sep="\n")
            return False
    return True


if __name__ == "__main__":
    if os.geteuid() != 0:
        sys.exit("Booting containers takes root. Run: sudo make test-packages")
    sys.exit(not prepare(sys.argv[1]))
