"""The README's installation steps, which the package tests run word for word."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def _block(language: str) -> str:
    section = (CHECKOUT / "README.md").read_text().split("\n## Install\n")[1].split("\n## ")[0]
    (block,) = re.findall(rf"^```{language}\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)
    return block


# A step that the README gains or loses fails here, until the tests take it up.
BUILD, INSTALL, EDIT, INIT, START, READ_JOURNAL = _block("sh").splitlines()
CONFIG = _block("conf")
INSERT = _block("sql")
