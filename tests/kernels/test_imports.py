"""The import linter cannot see kernels/, which has no __init__.py."""

import re

from tests.processes import ROOT


def test_kernels_import_nothing_else_of_the_package():
    sources = "".join(path.read_text() for path in ROOT.glob("kernels/*.py"))
    assert set(re.findall(r"(?:from|import) mi_fast\b\.?(\w*)", sources)) == {"kernels"}
