"""Uses mi_fast with each dependency at the lowest version that pyproject.toml allows.

    python -m tests.lowest [arguments for pytest]

The versions go into an environment of their own, which is kept for the next time. It borrows all else from the
environment that runs this: torch and DeepSpeed, which are too large to install twice, and the test tools.
"""

import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

from tests.processes import ROOT, environment

FOLDER = ROOT / "build/lowest"
PYTHON = FOLDER / "bin/python"
BORROWED = ("torch", "deepspeed")
# Quick tests that reach what the demo does not.
TESTS = (
    "tests/test_help.py",
    "tests/data/test_picture_formats.py",
    "tests/data/test_pictures.py",
    "tests/data/test_rows.py",
    "tests/evaluation/test_scoring.py",
    "tests/runtime/test_locks.py",
    "tests/training/test_config.py::test_a_bad_key_is_named_with_its_place",
)


def floors():
    """Each dependency as `name==version`."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = []
    for requirement in map(Requirement, project["dependencies"]):
        versions = [bound.version for bound in requirement.specifier if bound.operator == ">="]
        if not versions:
            sys.exit(f"pyproject.toml: {requirement} has no lowest version")
        if requirement.name not in BORROWED:
            pins.append(f"{requirement.name}=={versions[0]}")
    return pins


def run(*command):
    status = subprocess.run(command, cwd=ROOT, env=environment()).returncode
    if status:
        sys.exit(f"failed with the lowest versions: {' '.join(map(str, command))}")


def make_environment():
    venv.create(FOLDER, symlinks=True)
    own_packages = Path(sysconfig.get_path("purelib", scheme="venv", vars={"base": FOLDER}))
    borrowing = own_packages / "borrowed.pth"  # What such a file lists is searched last.
    borrowing.unlink(missing_ok=True)  # Or pip would take the borrowed packages for this environment's own.
    run(sys.executable, "-m", "pip", "--python", PYTHON, "install", "--quiet", "--no-compile", *floors())
    borrowing.write_text(sysconfig.get_path("purelib"))


def main():
    make_environment()
    # A borrowed package may announce a plugin that its lowest version does not have.
    run(PYTHON, "-m", "pytest", "--quiet", "--disable-plugin-autoload", *(sys.argv[1:] or TESTS))
    with tempfile.TemporaryDirectory() as folder:
        run(PYTHON, "-m", "mi_fast", "demo", "--output", Path(folder, "demo"), "--scenes", "40", "steps=2")
    print("The lowest versions work:", *floors())


if __name__ == "__main__":
    main()
