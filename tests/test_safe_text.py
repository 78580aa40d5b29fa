"""No name from a user's file is a command to a CI runner, however it reaches the log."""

import json
import logging
import re
import sys
import warnings
from contextlib import suppress

import pytest

from robustgate import RobustgateError, progress
from robustgate.cli.exits import command
from robustgate.reports.terminal import print_verdict
from tests.gates.support import judge
from tests.support import describe_model, make_results

NAMES = [
    *(f"cat{end} ::error::x" for end in ("\n", "\r", "\r\n", "\x0b", "\x1e", "\x85", "\u2028")),
    "::stop-commands::x",
    "cat\n  | \n::error::x",
    "cat ##[error]x ##vso[task.complete]",
    "cat\r\x1b[0Ksection_start:1:x\x1b]0;x\x07",
    "::error::x " * 30,  # wrapping puts one at the start of a line
]


def fail(error):
    raise error


def print_in_pieces(name):
    for character in name:
        sys.stdout.write(character)


def report_progress(name):
    with progress.show_progress(name, 2) as advance:
        advance(1)


def report_verdict(name):
    results = make_results({"clean": [1, 0]}, describe_model(classes=(name, "b", "c"), label=name))
    verdict = judge(results, None, {"slice": {"class": "*"}, "min": 0.9})
    print_verdict(verdict.model_copy(update={"notes": (name,)}))


ROUTES = {
    "our error": lambda name: fail(RobustgateError(name)),
    "an OS error": lambda name: fail(OSError(2, "No such file", name)),
    "a crash": lambda name: fail(ValueError(name)),
    "our log": lambda name: logging.getLogger("robustgate.data").info("%s", name),
    "a warning": lambda name: sys.stderr.write(warnings.formatwarning(name, Warning, "a.py", 1)),
    "print": print,
    "pieces": print_in_pieces,
    "progress": report_progress,
    "a verdict": report_verdict,
}


def commands(log):
    starts = [line for line in log.splitlines() if line.lstrip().startswith("::")]
    return starts + re.findall(r"##\w*\[|[\x07\x1b]", log)


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_a_name_is_shown_and_commands_nothing(route, name, capsys, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_DEBUG", "1")
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with suppress(SystemExit), command():
        route(name)
    log = "\n".join(capsys.readouterr())
    assert commands(name)
    assert re.search("cat|stop-commands|error::x", log)
    assert not commands(log)


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_an_error_is_safe_in_a_users_own_script(name):
    assert not commands(str(RobustgateError(name)))


def test_a_list_keeps_its_lines_when_one_error_quotes_another():
    inner = RobustgateError("Two files:\na.jpg\nb.jpg")
    assert str(RobustgateError(f"On main: {inner}")) == "On main: Two files:\n  | a.jpg\n  | b.jpg"


def test_printed_json_and_colours_are_intact(capsys):
    with command():
        print(json.dumps(NAMES, indent=2, ensure_ascii=False))
        print("\x1b[1;31mFAIL\x1b[0m", file=sys.stderr)
    out, err = capsys.readouterr()
    assert (json.loads(out), err) == (NAMES, "\x1b[1;31mFAIL\x1b[0m\n")


def test_our_own_annotation_gets_through(capsys):
    with command():
        logging.getLogger("robustgate").warning("a\n::error::b", extra={"annotation": "warning"})
    assert capsys.readouterr().err == "::warning::a\n  | ::error::b\n"
