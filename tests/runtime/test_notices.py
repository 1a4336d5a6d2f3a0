"""Notices go to standard error, unless a program asks for them through `logging`."""

import io
import logging
import sys

import pytest

from mi_fast.runtime import console

LOGGER = logging.getLogger("mi_fast")


@pytest.fixture
def routed(monkeypatch):
    stream = io.StringIO()
    monkeypatch.setattr(LOGGER, "handlers", [logging.StreamHandler(stream)])
    return stream


def test_a_handler_on_the_root_logger_changes_nothing(capsys, caplog):
    caplog.set_level(logging.INFO)
    console.say("100% done")
    assert capsys.readouterr().err == "100% done\n"
    assert caplog.records == []


def test_a_handler_takes_the_place_of_standard_error(routed, capsys):
    LOGGER.handlers[0].setFormatter(logging.Formatter("%(name)s %(levelname)s %(message)s"))
    console.say("100% \x1b[31mdone")
    assert routed.getvalue() == "mi_fast INFO 100% \\x1b[31mdone\n"
    assert capsys.readouterr().err == ""


def test_progress_is_routed_too_even_on_a_terminal(routed, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LOG_LINES", 0)
    with console.progress("Answering", total=2) as advance:
        advance(note="so far")
    assert routed.getvalue() == "Answering: 1/2 so far\n"
    assert capsys.readouterr().err == ""


def test_a_higher_level_silences_them(capsys, caplog):
    caplog.set_level(logging.WARNING, logger="mi_fast")
    console.say("Unheard.")
    assert capsys.readouterr().err == ""


def test_other_ranks_speak_only_when_asked(routed, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    console.say("From the first rank.")
    console.say("From every rank.", every_rank=True)
    assert routed.getvalue() == "From every rank.\n"
