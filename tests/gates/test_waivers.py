from datetime import UTC, datetime, timedelta

import pytest

from robustgate.gates.policy import load_policy
from tests.gates.support import judge
from tests.support import make_results, refused, write

NEW, OLD = (
    make_results({"clean": [1] * 50, "corruption/fog/1": fog, "corruption/snow/1": snow}, name)
    for name, fog, snow in [("new", [0] * 50, [0] * 50), ("old", [1] * 50, [1] * 50)]
)
CHECK = {"metric": "corruption/*/top1", "max_drop": 0.1}


def waiver(check="corruption/*/top1", days=2, model=NEW):
    return {
        "check": check,
        "reason": "The cameras are indoors.",
        "fingerprint": model.provenance.model.fingerprint,
        "expires": datetime.now(UTC).date() + timedelta(days),
    }


def test_a_waiver_covers_its_own_check_and_the_finding_still_says_regressed():
    verdict = judge(NEW, OLD, CHECK, waivers=[waiver("corruption/fog/top1")])
    assert [(f.outcome, f.blocks, bool(f.waiver)) for f in verdict.findings] == [
        ("regressed", False, True),
        ("regressed", True, False),
    ]
    assert not verdict.passed
    assert judge(NEW, OLD, CHECK, waivers=[waiver()]).passed


@pytest.mark.parametrize(
    ("unfit", "note"),
    [
        (waiver(days=-1), "expired after"),
        (waiver(model=OLD), "is for another model"),
    ],
)
def test_an_expired_waiver_or_another_models_is_noted_and_has_no_effect(unfit, note):
    verdict = judge(NEW, OLD, CHECK, waivers=[unfit])
    assert verdict.findings == judge(NEW, OLD, CHECK).findings
    assert note in verdict.notes[0]


def test_a_waiver_that_was_not_needed_is_noted():
    assert (
        "was not needed"
        in judge(OLD, NEW, CHECK, {"min": 0.5}, waivers=[waiver(model=OLD)]).notes[0]
    )


def test_a_waiver_for_no_check_is_an_error():
    with refused("waivers[0].check", "Did you mean 'corruption/fog/top1'?"):
        judge(NEW, OLD, CHECK, waivers=[waiver("corruption/fgo/top1")])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reason": "' '"}, "Say why"),
        ({"fingerprint": "'*'"}, "64 digits"),
        ({"expires": "never"}, "YEAR-MONTH-DAY"),
        ({"expires": None}, "expires"),
    ],
)
def test_a_waiver_needs_all_its_parts(tmp_path, changes, message):
    lines = [f"    {key}: {value}\n" for key, value in (waiver() | changes).items() if value]
    text = "checks: [{metric: clean/top1, min: 0.5}]\nwaivers:\n  -\n" + "".join(lines)
    with refused("waivers[0]", message):
        load_policy(write(tmp_path / "policy.yaml", text))
