import pytest

from robustgate import paired_test
from robustgate.evaluation.suites import plan_suite
from robustgate.gates.policy import load_policy
from robustgate.reports.wording import explain
from robustgate.results.metrics import catalogue
from robustgate.results.table import Prediction, Row
from robustgate.spec.conditions import Condition
from tests.gates.support import clean, judge
from tests.support import describe_model, make_results, refused, results_of


@pytest.mark.parametrize(
    ("check", "outcome"),
    [
        ({"min": 0.7}, "pass"),
        ({"min": 0.71}, "regressed"),
        ({"min": 0.5, "max": 0.7}, "pass"),
        ({"min": 0.5, "max": 0.69}, "regressed"),
    ],
)
def test_thresholds_compare_the_measured_value(check, outcome):
    verdict = judge(clean(70), None, check)
    assert verdict.outcome == outcome
    assert bool(verdict) == (outcome == "pass")


def test_a_margin_is_the_public_paired_test():
    candidate, baseline = clean(70), clean(90, model="b")
    (finding,) = judge(candidate, baseline, {"max_drop": 0.05}, confidence=0.9).findings
    scores = (side.scores("clean/top1") for side in (candidate, baseline))
    test = paired_test(*scores, max_drop=0.05, confidence=0.9)
    assert (finding.outcome, finding.lower, finding.upper) == pytest.approx(
        ("regressed", test.lower, test.upper)
    )


def test_max_rise_mirrors_max_drop():
    low, high = clean(70), clean(90, model="b")
    band = {"max_drop": 0.4, "max_rise": 0.05}
    drop, rise = judge(high, low, band).findings
    assert (drop.outcome, rise.outcome) == ("pass", "regressed")
    assert 0.05 < rise.lower < rise.difference < rise.upper
    assert judge(low, high, band).passed


def test_the_policy_and_then_the_check_say_whether_inconclusive_blocks():
    sides, margin = (clean(89), clean(90, model="b")), {"max_drop": 0.02}
    assert judge(*sides, margin).outcome == "inconclusive"
    assert judge(*sides, margin, on_inconclusive="warn").outcome == "pass"
    assert judge(*sides, margin | {"on_inconclusive": "warn"}).outcome == "pass"
    assert not judge(*sides, margin | {"on_inconclusive": "block"}, on_inconclusive="warn")
    assert judge(*sides, margin, {"min": 0.95}).outcome == "regressed"


def test_the_same_model_passes_margins_but_not_thresholds():
    assert judge(clean(4, of=5), clean(4, of=5), {"max_drop": 0}).passed
    assert not judge(clean(4, of=5), clean(4, of=5), {"min": 0.9}).passed


def test_many_conditions_of_one_photo_are_one_observation():
    def results(model, outcomes, conditions):
        fog = {f"corruption/fog/{severity}": outcomes for severity in range(conditions)}
        return make_results({"clean": [1] * 10} | fog, model)

    check = {"metric": "corruption/top1", "max_drop": 0.1}
    one, many = (
        judge(results("a", [1, 0] * 5, n), results("b", [1, 1] * 5, n), check) for n in (1, 75)
    )
    assert one.findings == many.findings


def test_a_pattern_is_a_check_for_each_metric():
    results = make_results({"clean": [1], "corruption/fog/1": [1], "corruption/snow/1": [0]})
    verdict = judge(results, None, {"metric": "corruption/*/top1", "min": 0.5})
    assert [(f.metric, f.outcome) for f in verdict.findings] == [
        ("corruption/fog/top1", "pass"),
        ("corruption/snow/top1", "regressed"),
    ]


def test_what_cannot_be_checked_never_passes():
    with refused("checks[0].metric is 'clean/top_1'", "Did you mean 'clean/top1'?"):
        judge(clean(90), None, {"metric": "clean/top_1", "min": 0.1})
    with refused("not measured"):
        judge(clean(90), None, {"metric": "attack/*/*/top1", "min": 0.1})
    with refused("needs a baseline"):
        judge(clean(90), None, {"max_drop": 0.1})


@pytest.mark.parametrize(
    ("right", "changes", "message"),
    [
        ({"clean": [1, 1], "system/a/b": [1, None]}, {"seed": 1}, "seeds are 0 and 1"),
        ({"clean": [1, 1], "system/a/b": [1, None]}, {"noise_version": 2}, "different noise"),
        ({"clean": [1, 1, 1], "system/a/b": [1, None]}, {}, "photos or labels differ"),
        ({"clean": [1, 1]}, {}, "conditions differ (system/a/b)"),
        ({"clean": [1, 1], "system/a/b": [None, 1]}, {}, "did not get the same conditions"),
    ],
)
def test_tables_are_paired_strictly(right, changes, message):
    candidate = make_results({"clean": [1, 1], "system/a/b": [1, None]})
    with refused("cannot be compared", message):
        judge(candidate, make_results(right, "b", **changes), {"min": 0.1})


def test_a_pattern_does_not_skip_a_metric_that_no_photo_got():
    results = make_results({"clean": [1], "corruption/fog/1": [1]})
    clean_plan, fog = results.provenance.families
    both = fog.model_copy(
        update={"conditions": (*fog.conditions, Condition(name="corruption/snow/1"))}
    )
    planned = make_results({"clean": [1], "corruption/fog/1": [1]}, families=(clean_plan, both))
    with refused("corruption/snow/top1 is not measured", "more photos"):
        judge(planned, None, {"metric": "corruption/*/top1", "min": 0.5})


def test_a_metric_that_is_no_mean_gets_a_bootstrap():
    def results(name, survivors, photos=400):
        attacked = [1] * survivors + [0] * (photos * 5 // 4 - survivors)
        return make_results(
            {"clean": [1] * photos + [0] * (photos // 4), "attack/a/b": attacked}, name
        )

    def finding(candidate, baseline, margin):
        return judge(candidate, baseline, {"metric": "attack/a/b/ar", "max_drop": margin}).findings[
            0
        ]

    # Both get the same 400 right when clean, so AR is a plain mean over those.
    worse = finding(results("a", 160), results("b", 200), 0.05)
    plain = paired_test([1] * 160 + [0] * 240, [1] * 200 + [0] * 200, max_drop=0.05)
    assert (worse.outcome, worse.images) == ("regressed", 400)
    assert (worse.lower, worse.upper) == pytest.approx((plain.lower, plain.upper), abs=0.002)
    agreeing = finding(results("a", 5, 10), results("b", 5, 10), 0.05)
    assert agreeing.outcome == "inconclusive"
    assert agreeing.lower < -0.25 < 0.25 < agreeing.upper


def test_a_margin_on_the_top5_distance_is_in_its_own_unit():
    def results(name, second):
        frames = ([0, 1, 2, 3, 4], second)
        rows = [Row(str(n), "clean", 0, Prediction([0], 1)) for n in range(500)]
        rows += [
            Row(str(n), "perturbation/tilt", 0, Prediction(top5, 1), frame)
            for n in range(500)
            for frame, top5 in enumerate(frames)
        ]
        return results_of(rows, describe_model(onnx_sha256=name))

    shaky, steady = results("a", [1, 0, 2, 3, 4]), results("b", [0, 1, 2, 3, 4])
    check = {"metric": "perturbation/top5_distance"}
    assert judge(shaky, steady, check | {"max_rise": 2.5}).passed
    (finding,) = judge(shaky, steady, check | {"max_rise": 1.5}).findings
    assert explain(finding).endswith("rose 2.00, from 0.00 to 2.00: beyond max_rise 1.5.")
    assert 1.5 < finding.lower < 2 < finding.upper < 2.5


def test_the_photos_needed_allow_for_rotation_and_name_a_cap():
    def finding(fog, cap=None):
        right = {"clean": [1] * 40, "corruption/fog/1": fog}
        plans = make_results(right).provenance.families
        plans = (plans[0], plans[1].model_copy(update={"images": cap}))
        sides = (make_results(right, name, families=plans) for name in "ab")
        return judge(*sides, {"metric": "corruption/top1", "max_drop": 0.02}).findings[0]

    capped, rotated = finding([1] * 10, cap=10), finding([1, None, None, None] * 10)
    assert rotated.images_needed == 4 * capped.images_needed
    assert "corruption.images raised in the suite" in explain(capped)
    assert "suite" not in explain(rotated)


def test_a_difference_in_device_is_reported():
    verdict = judge(clean(90), clean(90, model="b", device="cuda"), {"min": 0.1})
    assert verdict.notes == (
        "The candidate was scored by onnx on cpu, and the baseline by onnx on cuda.",
    )


@pytest.mark.parametrize(
    ("policy", "suite", "checks"),
    [("sample", "smoke", 5), ("pr", "pr", 21), ("release", "full", 26)],
)
def test_the_shipped_policies_fit_their_suites(repository, policy, suite, checks):
    metrics = catalogue(plan_suite(suite))
    rules = load_policy(repository / f"gates/{policy}.yaml")
    assert len(rules.expand(metrics, policy, has_baseline=True)) == checks
