import json
import sys

import pytest

from stream_ad.console.table import print_items
from stream_ad.records import Measured
from tests.console.support import make_item

UNRULY = "[red]bus\x1b[2J\x9b\n\u2028\u202eé"


def test_the_table_puts_alerts_first_and_shows_each_clock_as_it_is(capsys):
    print_items(
        [make_item("r", 120.4, priority="review"), make_item(), make_item("m", merged_into="r")], False
    )
    _, alert, review = (line.split() for line in capsys.readouterr().out.splitlines())
    assert alert[:8] == ["a1", "alert", "disturbance", "closed", "2026-09-21", "14:13:20.0Z", "8.0", "s"]
    assert review[:7] == ["r", "review", "disturbance", "closed", "120.4", "8", "4.2"]


@pytest.mark.parametrize("terminal", [False, True])
def test_control_characters_and_markup_are_shown_not_obeyed(capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    print_items([make_item(sources=["\x1b[2J"], summary=UNRULY)], False)
    text = capsys.readouterr().out
    assert r"[red]bus\u001b[2J\u009b\u000a\u2028\u202eé" in text
    assert "\x1b[2J" not in text
    assert len(text.splitlines()) == 2 + terminal


def test_json_is_one_printable_line_an_item_and_keeps_names_exact(capsys):
    print_items([make_item(sources=[UNRULY]), make_item("m", merged_into="a1")], True)
    (line,) = capsys.readouterr().out.splitlines()
    assert line.isprintable()
    assert json.loads(line)["sources"] == [UNRULY]


def test_the_table_gives_the_diagnosis(capsys):
    measured = Measured("freq", "Hz", 60.0, 59.94)
    print_items(
        [make_item(event="load-loss", location=list("abcd"), measured=measured, damping=0.052)], False
    )
    assert "[load-loss; at a, b, c +1; freq from 60 to 59.94 Hz; damping 5.2%]" in capsys.readouterr().out


def test_no_items(capsys):
    print_items([], True)
    print_items([], False)
    assert capsys.readouterr().out == "No items.\n"
