"""What both programs make of their command line, and of files as people save them.

tests/unit/settings.c has the many ways a file can be wrong; here one of each sort meets the programs.
"""

import re
import shutil

import pytest

from rig.config import config_for, render
from rig.oracle import Oracle
from rig.postgres import Postgres
from rig.process import ROOT, run
from rig.relay import BUILD, run_program

KAFKA = 'kafka = { brokers = "127.0.0.1:1"; };\n'
SHOP = 'databases = ( { name = "shop"; conninfo = "host=127.0.0.1 port=1 dbname=shop"; } );\n'
READERS = [("outboxd",), ("outboxd", "-t"), ("outboxctl", "status")]
# Notepad's two forms, PowerShell's, echo's and printf's.
SAVED_AS = [("utf-8-sig", "\r\n"), ("utf-8", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\n"), ("utf-8", "")]


def refusals(path):
    return [run_program(*reader, "-c", path, status=78).stderr for reader in READERS]


@pytest.mark.parametrize("program", ["outboxd", "outboxctl"])
def test_help_version_and_wrong_usage(program):
    assert run_program(program, "--help").stdout.startswith(f"Usage: {program} ")
    assert re.fullmatch(rf"{program} \d+\.\d+\.\d+\n", run_program(program, "--version").stdout)
    for wrong in ["--nonsense", "-c", "nonsense"]:
        done = run_program(program, wrong, status=64)
        assert wrong in done.stderr.replace("-- 'c'", "-c") and "--help" in done.stderr and not done.stdout


def test_a_bad_file_gets_its_name_line_and_cause(tmp_path):
    path = tmp_path / "outboxd.conf"
    for line, cause in [('" workers = 2;', "never closed"),
                        ("/* workers = 2;", "never closed"),
                        (f'@include "{tmp_path}"', "@include"),
                        ("workers = 4294967300;", "too large"),
                        ("wrokers = 2;", 'wrokers.*"workers"'),
                        ('workers = "2";', "workers.*number")]:
        path.write_text(f"{KAFKA}{SHOP}{line}\n", newline="\r\n")
        for said in refusals(path):
            assert re.search(f"{re.escape(str(path))}:3: .*{cause}", said, re.DOTALL), said
    for said in refusals(tmp_path / "absent"):
        assert "absent" in said and "No such file" in said and "with -c" in said


def test_the_sample_says_what_to_edit_and_is_valid_once_that_is_done(tmp_path):
    sample, path = ROOT / "conf/outboxd.conf", tmp_path / "outboxd.conf"
    for said in refusals(sample):
        assert str(sample) in said and "edit" in said.lower()
    path.write_text(re.sub(r"^#(?=\w+ = .*;$)", "", sample.read_text(), count=2, flags=re.MULTILINE))
    assert run_program("outboxd", "--test", "--config", path).stdout == f"{path} is valid\n"


def test_the_check_is_offline_and_leaves_a_running_daemons_socket_alone(tmp_path):
    path = tmp_path / "outboxd.conf"
    (tmp_path / "control").write_text("in use")
    path.write_text(f'{KAFKA}{SHOP}control_socket = "{tmp_path}/control"; # no line end')
    done = run_program("outboxd", "-tc", path)
    assert (done.stdout, done.stderr) == (f"{path} is valid\n", "")
    assert (tmp_path / "control").read_text() == "in use"


def test_files_work_however_they_were_saved(own, make_relay, kafka, tmp_path):
    password, secret = tmp_path / "password", " pä'ss\\ #1 "
    postgres = own(Postgres({"fsync": "off"}, hba="host all relay 127.0.0.1/32 scram-sha-256"))
    database = postgres.create_database()
    database.sql("CREATE ROLE relay LOGIN SUPERUSER PASSWORD %s", [secret])
    relay = make_relay(config_for(kafka.bootstrap, database, conninfo=database.conninfo(user="relay"),
                                  password_file=str(password)))
    relay.write_config = lambda: relay.config_file.write_text(
        f"{render(relay.config)}# café", encoding=encoding, newline="\r\n")

    for encoding, line_end in SAVED_AS:
        password.write_bytes(f"{secret}{line_end}".encode(encoding))
        relay.init()
    password.write_text(secret.strip())
    assert "password authentication failed" in relay.ctl("init", status=1).stderr

    encoding = "utf-8-sig"
    password.write_bytes(f"{secret}\r\n".encode(encoding))
    relay.start()
    oracle = own(Oracle(database, kafka))
    oracle.write(3)
    oracle.check()
    assert secret.strip() not in relay.log


def test_a_file_that_the_user_may_not_read_points_to_sudo(relay):
    relay.write_config()
    relay.config_file.chmod(0)
    relay.folder.chmod(0o755)
    program = shutil.copy(BUILD / "outboxctl", relay.folder)
    with pytest.raises(RuntimeError, match="(?s)status 78.*Permission denied.*sudo"):
        run([program, "-c", relay.config_file, "status"], unprivileged=True)
