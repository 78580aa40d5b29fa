import pytest

from robustgate import paired_test
from robustgate.evaluation.plan import plan_suite
from robustgate.gates.decide import decide
from robustgate.gates.policy import Policy, load_policy
from robustgate.results.metrics import catalogue
from tests.support import make_results, refused


def clean(right, of=100, model="a", **changes):
    return make_results({"clean": [1] * right + [0] * (of - right)}, model, **changes)


def judge(candidate, baseline, *checks, **policy):
    checks = [{"metric": "clean/top1"} | check for check in checks]
    return decide(candidate, baseline, Policy(checks=checks, **policy), "policy.yaml")


@pytest.mark.parametrize(
    ("check", "outcome"),
    [
        ({"min": 0.7}, "pass"),
        ({"min": 0.71}, "regressed"),
        ({"max": 0.7}, "pass"),
        ({"max": 0.69}, "regressed"),
    ],
)
def test_thresholds_compare_the_measured_value(check, outcome):
    verdict = judge(clean(70), None, check)
    assert verdict.outcome == outcome
    assert bool(verdict) == (outcome == "pass")


def test_a_margin_is_the_public_paired_test():
    candidate, baseline = clean(70), clean(90, model="b")
    (finding,) = judge(candidate, baseline, {"max_drop": 0.05}, confidence=0.9).findings
    scores = (side.scores["clean/top1"] for side in (candidate, baseline))
    test = paired_test(*scores, max_drop=0.05, confidence=0.9)
    assert (finding.outcome, finding.lower, finding.upper) == ("regressed", test.lower, test.upper)


def test_max_rise_mirrors_max_drop():
    low, high = clean(70), clean(90, model="b")
    (rise,) = judge(high, low, {"max_rise": 0.05}).findings
    assert rise.outcome == "regressed"
    assert 0.05 < rise.lower < rise.difference < rise.upper
    assert judge(low, high, {"max_rise": 0.05}).passed


def test_the_policy_and_then_the_check_say_whether_inconclusive_blocks():
    sides, margin = (clean(89), clean(90, model="b")), {"max_drop": 0.02}
    assert judge(*sides, margin).outcome == "inconclusive"
    assert judge(*sides, margin, on_inconclusive="warn").outcome == "pass"
    assert judge(*sides, margin | {"on_inconclusive": "warn"}).outcome == "pass"
    assert not judge(*sides, margin | {"on_inconclusive": "block"}, on_inconclusive="warn")
    assert judge(*sides, margin, {"min": 0.95}).outcome == "regressed"


def test_the_same_model_passes_margins_but_not_thresholds():
    assert judge(clean(3, of=5), clean(3, of=5), {"max_drop": 0}).passed
    assert not judge(clean(3, of=5), clean(3, of=5), {"min": 0.9}).passed


def test_many_conditions_of_one_photo_are_one_observation():
    def results(model, outcomes, conditions):
        fog = {f"corruption/fog/{severity}": outcomes for severity in range(conditions)}
        return make_results({"clean": outcomes} | fog, model)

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


def test_a_difference_in_device_is_reported():
    verdict = judge(clean(90), clean(90, model="b", device="cuda"), {"min": 0.1})
    assert verdict.notes == (
        "The candidate was scored by onnx on cpu, and the baseline by onnx on cuda.",
    )


@pytest.mark.parametrize(("policy", "suite", "checks"), [("sample", "smoke", 4), ("pr", "pr", 19)])
def test_the_shipped_policies_fit_their_suites(repository, policy, suite, checks):
    metrics = catalogue(c for plan in plan_suite(suite) for c in plan.conditions)
    rules = load_policy(repository / f"gates/{policy}.yaml")
    assert len(rules.expand(metrics, policy, has_baseline=True)) == checks
