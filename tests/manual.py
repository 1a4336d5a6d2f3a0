"""Follows the manual's `bash` and `python` blocks in this process."""

import io
import re
import shlex
import sys
from pathlib import Path

from tests.support import run_cli

_BLOCK = re.compile(r"```(bash|python)\n(.*?)```", re.S)
_NEW_FILE = re.compile(r"cat > (\S+) <<'END'\n(.*?)END\n", re.S)


def follow(text, capsys, monkeypatch, adapt):
    """Returns what the last command printed. `adapt` takes a command's arguments, and makes it small enough."""
    printed = None
    for language, code in _BLOCK.findall(text):
        if language == "python":
            exec(code, {})
            printed = capsys.readouterr().out
            continue
        for name, content in _NEW_FILE.findall(code):
            Path(name).write_text(content)
        for line in _NEW_FILE.sub("", code).replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line)
            if "<" in arguments:
                *arguments, _, source = arguments
                monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(source).read_bytes())))
            status, out, error = run_cli(capsys, *adapt(arguments))
            assert (program, status) == ("mi-fast", 0), f"{line}\n{error}"
            printed = error + out
    assert printed is not None, "there is no block to follow"
    return printed


def replaced(arguments, stand_ins):
    for name, stand_in in stand_ins.items():
        arguments = [argument.replace(name, str(stand_in)) for argument in arguments]
    return arguments
