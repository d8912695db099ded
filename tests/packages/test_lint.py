"""What the distributions' own checkers say of the packages."""

import roots
from rig.process import ROOT, run


def test_lintian_is_clean(release):
    run(["lintian", "--allow-root", "--fail-on=error,warning", roots.package(release, "outboxd_*.deb")])


def test_rpmlint_is_clean(release):
    run(["rpmlint", "--strict", "--config", ROOT / "packaging/rpmlint.toml", roots.package(release, "*.rpm")])
