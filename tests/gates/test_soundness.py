import numpy as np
import pytest
from pydantic import ValidationError

from robustgate.gates.gate import apply_policy
from robustgate.gates.policy import Check, Policy
from robustgate.results.chance import is_at_chance
from robustgate.results.table import Prediction, Row
from tests.gates.support import clean, judge
from tests.support import describe_model, make_results, refused, results_of

MARGIN = {"max_drop": 0.1}


def answering(labels, answers, name="a"):
    rows = [
        Row(f"{photo}.jpg", "clean", int(label), Prediction([int(answer)], 0.5))
        for photo, (label, answer) in enumerate(zip(labels, answers, strict=True))
    ]
    return results_of(rows, describe_model(source=f"timm:{name}", onnx_sha256=name))


def test_answers_that_ignore_the_photo_are_at_chance_99_times_in_100():
    rng, shares = np.random.default_rng(0), [0.7, 0.2, 0.1]
    models = (answering(*rng.choice(3, (2, 200), p=shares)) for _ in range(300))
    assert sum(map(is_at_chance, models)) >= 292


def test_a_rare_class_decides_what_chance_is():
    labels = [0] * 990 + [1] * 10
    assert is_at_chance(answering(labels, [0] * 1000))  # though it is right 99% of the time
    assert not is_at_chance(answering(labels, [0] * 960 + [1] * 38 + [0] * 2))  # at 96.8%


def test_a_right_model_on_three_photos_is_not_at_chance():
    assert not is_at_chance(answering([0, 1, 1], [0, 1, 1]))


@pytest.mark.parametrize("role", ["baseline", "anchor"])
def test_a_model_at_chance_vouches_for_nothing(role):
    labels = np.arange(60) % 3
    good, other = answering(labels, labels), answering(labels, labels, "b")
    shifted = answering(labels, np.arange(60) // 20, "c")
    sides = {"baseline": other, "anchor": None} | {role: shifted}
    with refused(f"The {role}, timm:c, is no better than chance", "classes in another order"):
        judge(good, sides["baseline"], MARGIN, anchor=sides["anchor"])


def test_a_candidate_at_chance_regresses_or_is_refused_but_never_passes():
    assert judge(clean(30), clean(90, model="b"), MARGIN).outcome == "regressed"
    for baseline, check in ((clean(30), MARGIN), (None, {"min": 0.2})):
        with refused("The candidate, timm:a, is no better than chance"):
            judge(clean(30), baseline, check)


def test_a_baseline_within_the_margin_of_zero_is_refused():
    many = {"classes": tuple(map(str, range(1000)))}
    ours, theirs = (clean(8, model=describe_model(onnx_sha256=name, **many)) for name in "ab")
    with refused("right on only 8.0% of clean photos"):
        judge(ours, theirs, MARGIN, {"min": 0.01})


def test_one_check_may_be_unable_to_inform_but_not_all():
    right = {"clean": [1] * 100, "corruption/fog/1": [1] * 3 + [0] * 97}
    sides, fog = [make_results(right, name) for name in "ab"], {"metric": "corruption/top1"}
    verdict = judge(*sides, MARGIN, fog | MARGIN)
    assert [f.moot for f in verdict.findings] == [None, "the baseline is already below the margin"]
    with refused("No check in policy.yaml could have failed"):
        judge(*sides, fog | MARGIN)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"max_rise": 0.05}, "would stop only gains. Write max_drop."),
        ({"max": 0.9}, "would stop only gains. Write min."),
        ({"metric": "system/change_rate", "max_drop": 0.05}, "Write max_rise."),
        ({"metric": "system/change_rate", "min": 0.05}, "Write max."),
        ({"metric": "system/*", "max_drop": 0.05}, "lower is better for system/change_rate"),
        ({"min": 0}, "every value of clean/top1 meets"),
        ({"max_drop": "100%"}, "every value of clean/top1 meets"),
        ({"max_negative_flips": "100%"}, "every value of clean/top1 meets"),
    ],
)
def test_a_rule_that_no_worse_model_could_fail_is_refused(check, message):
    sides = (make_results({"clean": [1], "system/a/b": [1]}, name) for name in "ab")
    with refused("policy.yaml: checks[0]", message):
        judge(*sides, check)


@pytest.mark.parametrize("rule", ["max_drop", "max_rise", "max_negative_flips"])
def test_a_wide_margin_needs_its_percent_sign(rule):
    with pytest.raises(ValidationError, match=r"allows 60 points\. Write 0\.006 or 0\.6%"):
        Check(metric="clean/top1", **{rule: 0.6})
    assert Check(metric="clean/top1", **{rule: "60%"}).rules == {rule: 0.6}


def test_the_samples_policy_judges_no_other_photos():
    lax = Policy(checks=[{"metric": "clean/top1"} | MARGIN], on_inconclusive="warn")
    sides = clean(90), clean(90, model="b")
    with refused("gates/sample.yaml is the policy for the 20 sample photos"):
        apply_policy(*sides, lax, "gates/sample.yaml")
    assert apply_policy(*sides, lax, "gates/mine.yaml").passed


@pytest.mark.parametrize(("black_box", "outcome"), [(False, "pass"), (True, "regressed")])
def test_a_masking_baseline_fails_nobody_except_where_its_figures_hold(black_box, outcome):
    def results(name, survives, flag=None):
        answer = Prediction([0 if survives else 1], 0.5)
        rows = [Row(f"{n}.jpg", "clean", 0, Prediction([0], 0.5)) for n in range(50)]
        rows += [Row(f"{n}.jpg", "attack/a/b", 0, answer, flag=flag) for n in range(50)]
        settings = {"attack/a/b": {"black_box": black_box}}
        return results_of(rows, describe_model(onnx_sha256=name), settings)

    attack, honest = {"metric": "attack/a/b/top1"} | MARGIN, results("a", survives=False)
    verdict = judge(honest, results("b", True, "zero_gradient"), MARGIN, attack)
    assert verdict.outcome == outcome
    assert ("masks its gradients" in (verdict.findings[1].moot or "")) == (not black_box)
    assert judge(honest, results("b", True), MARGIN, attack).outcome == "regressed"
