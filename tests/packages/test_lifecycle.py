"""Each way of installing, from a system that has never seen outboxd to one that is rid of it again."""

import re

import pytest

import readme
from rig.process import run
from rig.wait import stays
from server import CONFIG

# On Debian, rpm's database is empty: it can neither find the libraries nor see that they are there.
LIBRARIES = 'sudo apt-get satisfy rpm "$(dpkg-deb --field build/outboxd_*.deb Depends)"'
NEWER_DEB = """dpkg-deb --raw-extract build/outboxd_*.deb /tmp/newer
               sed -i '/^Version:/s/$/.1/' /tmp/newer/DEBIAN/control
               dpkg-deb --root-owner-group -Znone --build /tmp/newer /tmp/newer.deb"""
# The tree in which the deb was built, since the system has no compiler.
MAKE = "sudo make -C build/deb/outboxd-*/ BUILD=/tmp/build --old-file=all"


@pytest.fixture
def server(boot):
    with boot() as server:
        yield server


def check_installed(server):
    assert (server.unit("ActiveState"), server.unit("UnitFileState")) == ("inactive", "disabled")
    assert server.run(f"stat -c '%a %U:%G' {CONFIG}") == "640 root:outboxd"
    for program in server.type("sudo which outboxd outboxctl").split():
        check_hardened(f"{server.root}{program}")

    assert server.attempt("systemctl start outboxd").returncode != 0
    assert server.unit("ExecMainStatus") == "78"
    stays(lambda: server.unit("ActiveState") == "failed", "a bad file causes no restart", seconds=1.5)
    messages = [entry["MESSAGE"] for entry in server.journal("_COMM=outboxd")]
    assert any(CONFIG in message for message in messages) and re.search("(?i)edit", str(messages)), messages


def check_hardened(program):
    elf = run(["readelf", "--wide", "--dynamic", "--segments", "--dyn-syms", program])
    for mark in ("Flags: NOW PIE", "GNU_RELRO", "__stack_chk_fail", "printf_chk"):
        assert mark in elf


def check_config_kept(server):
    assert server.run(f"cat {CONFIG}") == readme.CONFIG.strip()
    assert server.run(f"stat -c '%a %U:%G' {CONFIG}") == "640 root:outboxd"


def check_upgrade(server, upgrade):
    oracle = server.new_oracle()
    old_pid = server.unit("MainPID")
    with oracle.writers(threads=1, pause=0.05):
        oracle.wait_for_flow()
        assert "replication" not in server.type(upgrade)
        server.wait_for_new_daemon(old_pid)
        oracle.wait_for_flow()
    assert oracle.check().duplicates == 0
    assert server.unit("UnitFileState") == "enabled"
    check_config_kept(server)


def check_removal(server, remove):
    assert "pins WAL" in server.type(remove)
    assert server.unit("ActiveState") == "inactive"


def leftovers(server):
    return server.run("find /etc /usr /var/lib -name '*outbox*'").split()


def test_deb(server):
    server.type(readme.INSTALL)
    check_installed(server)
    server.set_up()

    server.type(NEWER_DEB)
    check_upgrade(server, "sudo apt install /tmp/newer.deb")
    server.type("sudo systemctl stop outboxd && sudo apt reinstall /tmp/newer.deb")
    assert server.unit("ActiveState") == "inactive"
    server.type("sudo systemctl start outboxd")

    check_removal(server, "sudo apt remove outboxd")
    check_config_kept(server)
    server.type("sudo apt purge outboxd")
    assert leftovers(server) == []
    assert "outboxd" not in server.run("dpkg-statoverride --list")


def test_rpm(server):
    server.type(LIBRARIES)
    server.type("sudo rpm --install --nodeps build/outboxd-*.rpm")
    check_installed(server)
    server.set_up()
    check_upgrade(server, "sudo rpm --reinstall --nodeps build/outboxd-*.rpm")
    check_removal(server, "sudo rpm --erase outboxd")
    assert leftovers(server) == [f"{CONFIG}.rpmsave", "/var/lib/outboxd"]


def test_make_install(server):
    server.type(LIBRARIES)
    server.type("mkdir /tmp/build && cp build/deb/outboxd-*/build/outbox{d,ctl} /tmp/build")
    server.type(f"{MAKE} install")
    check_installed(server)
    server.set_up()
    assert server.run(f"readlink /proc/{server.unit('MainPID')}/exe") == "/usr/local/sbin/outboxd"
    server.type(f"{MAKE} install && sudo systemctl reload outboxd")
    check_config_kept(server)
    check_removal(server, f"sudo systemctl disable --now outboxd && {MAKE} uninstall")
    assert leftovers(server) == [CONFIG, "/var/lib/outboxd"]
