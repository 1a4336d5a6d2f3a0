"""Every command describes itself, and a group of flags reaches its command as one value."""

from dataclasses import dataclass
from typing import Annotated

import pytest
import typer
from typer.main import get_command
from typer.testing import CliRunner

from mi_fast.cli.grouping import with_flag_groups
from mi_fast.cli.main import app
from tests.support import run_cli


def commands_under(command, words):
    """Each command by the words that call it."""
    found = {words: command}
    for name, subcommand in getattr(command, "commands", {}).items():
        found |= commands_under(subcommand, (*words, name))
    return found


COMMANDS = commands_under(get_command(app), words=())


def letters(text):
    """Without the spaces, which depend on where the help's lines are broken."""
    return "".join(text.split())


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: " ".join(["mi-fast", *words]))
def test_help_shows_the_command_and_all_its_parameters(words, capsys):
    status, shown, _ = run_cli(capsys, *words, "--help")
    assert status == 0
    command = COMMANDS[words]
    assert letters(command.help) in letters(shown)
    for parameter in command.params:
        if not parameter.hidden:
            assert letters(parameter.help or "") in letters(shown), parameter.name
    assert "\\[" not in shown  # Some versions of typer escape brackets for a markup that is switched off.


def test_help_describes_arguments_too(capsys):
    """Before 0.26, typer loses these descriptions when it runs on a newer click."""
    _, shown, _ = run_cli(capsys, "check", "--help")
    assert "A file of rows, or a folder of them." in shown


def test_a_group_of_flags_arrives_as_its_dataclass():
    @dataclass(frozen=True)
    class Canvas:
        width: Annotated[int, typer.Option(min=1)]
        colour: str = "white"

    calls = []
    drawing = typer.Typer()

    @drawing.command()
    @with_flag_groups
    def draw(*, lines: int = 1, canvas: Canvas):
        calls.append((lines, canvas))

    assert CliRunner().invoke(drawing, ["--width=3", "--lines=2"]).exit_code == 0
    assert CliRunner().invoke(drawing, ["--width=0"]).exit_code == 2
    assert CliRunner().invoke(drawing, ["--colour=red"]).exit_code == 2
    assert calls == [(2, Canvas(width=3, colour="white"))]
