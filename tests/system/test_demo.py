"""make demo tells the truth: its totals are counted, and it fails when they are wrong."""

import re

import pytest

import demo.shop
from demo.__main__ import main

pytestmark = pytest.mark.mock


def run(capsys):
    status = main(["--pace=0"])
    output = capsys.readouterr().out
    rows = re.findall(r"^  (\w[\w ]+?) +(\d+)  (ok|WRONG)", output, re.MULTILINE)
    wrong = {name for name, _, verdict in rows if verdict == "WRONG"}
    return status, {name: int(count) for name, count, _ in rows}, wrong, output


def test_the_kill_causes_duplicates_and_each_order_is_charged_once(capsys):
    status, totals, wrong, output = run(capsys)
    assert (status, wrong) == (0, set()), output
    assert totals["orders"] == totals["charges"] == output.count("COMMIT") > 0
    assert "ROLLBACK" in output
    assert totals["duplicates absorbed"] >= 3
    assert totals["deliveries"] == 3 * totals["orders"] + totals["duplicates absorbed"]
    assert totals["lost"] == 0


def test_a_faulty_inbox_fails_the_demo(capsys, monkeypatch, tmp_path):
    """Billing does everything again, and inventory does nothing."""
    inbox = tmp_path / "inbox.sql"
    inbox.write_text("""CREATE SCHEMA inbox;
                        CREATE FUNCTION inbox.accept(text, text, text) RETURNS boolean
                        RETURN $1 <> 'inventory'""")
    monkeypatch.setattr(demo.shop, "INBOX", inbox)
    status, totals, wrong, output = run(capsys)
    assert status == 1
    assert {"charges", "done twice", "lost"} <= wrong, output
    assert totals["charges"] > totals["orders"] == totals["lost"]
