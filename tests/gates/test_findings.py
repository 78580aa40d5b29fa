import pytest
from scipy.stats import binom

from robustgate import paired_test
from tests.gates.support import clean, judge
from tests.support import make_results, refused


def test_negative_flips_show_what_an_equal_accuracy_hides():
    old = make_results({"clean": [1] * 900 + [0] * 100}, "old")
    new = make_results({"clean": [0] * 80 + [1] * 900 + [0] * 20}, "new")
    drop, flips = judge(new, old, {"max_drop": 0.03, "max_negative_flips": 0.05}).findings
    assert (drop.outcome, drop.difference, drop.negative_flips) == ("pass", 0, 0.08)
    assert flips.outcome == "regressed"
    assert 0.05 < flips.lower < 0.08 < flips.upper < 0.1
    assert judge(new, old, {"max_negative_flips": 0.1}).passed


def test_no_flips_on_few_photos_is_no_pass():
    (finding,) = judge(clean(20, 20), clean(20, 20, "b"), {"max_negative_flips": 0.05}).findings
    assert (finding.outcome, finding.lower) == ("inconclusive", 0)
    assert binom.pmf(0, 20, finding.upper) < 0.05


def test_flips_are_counted_by_condition_and_do_not_cancel_within_a_photo():
    def results(name, first, second):
        right = {"clean": [1], "corruption/fog/1": [first], "corruption/fog/2": [second]}
        return make_results(right, name)

    check = {"metric": "corruption/top1", "max_drop": 0.1}
    (finding,) = judge(results("a", 1, 0), results("b", 0, 1), check).findings
    assert (finding.difference, finding.negative_flips) == (0, 0.5)


def test_flips_need_an_accuracy():
    results = make_results({"clean": [1], "attack/a/b": [1]})
    with refused("max_negative_flips", "top1 or top5"):
        judge(results, results, {"metric": "attack/a/b/ar", "max_negative_flips": 0.1})


def test_more_checks_make_a_regression_harder_to_declare_and_a_pass_no_harder():
    new, old = clean(88), clean(100, model="b")
    (alone,) = judge(new, old, {"max_drop": 0.03}).findings
    among = judge(new, old, *({"max_drop": 0.03 + n / 100} for n in range(15))).findings[0]
    assert (alone.outcome, among.outcome) == ("regressed", "inconclusive")
    assert among.lower == alone.lower
    bonferroni = paired_test([0] * 12 + [1] * 88, [1] * 100, max_drop=0, confidence=1 - 0.05 / 15)
    assert among.upper == pytest.approx(bonferroni.upper)
    assert judge(new, old, {"max_drop": 0.03}, {"min": 0.1}).findings[0] == alone


def test_small_drops_cannot_add_up_past_the_anchor():
    first, second, third = (clean(right, 2000, str(right)) for right in (1800, 1740, 1680))
    margin = {"max_drop": 0.045}
    assert judge(third, second, margin).passed
    (only,) = judge(second, first, margin, anchor=first).findings
    assert only.outcome == "pass"
    verdict = judge(third, second, margin, anchor=first)
    assert [(f.against, f.baseline, f.outcome) for f in verdict.findings] == [
        ("baseline", 0.87, "pass"),
        ("anchor", 0.9, "regressed"),
    ]
    wider = {"max_drop": 0.08, "against": "anchor"}
    assert judge(third, second, margin | {"against": "baseline"}, wider, anchor=first).passed


def test_the_anchor_is_paired_as_strictly_as_the_baseline():
    with refused("the anchor cannot be compared"):
        judge(clean(9), clean(9, model="b"), {"max_drop": 0.1}, anchor=clean(9, model="c", seed=1))


def test_a_model_that_is_its_own_baseline_still_answers_to_the_anchor():
    verdict = judge(clean(60), clean(60), {"max_drop": 0.1}, anchor=clean(100, model="first"))
    assert [(f.against, f.outcome) for f in verdict.findings] == [
        ("baseline", "pass"),
        ("anchor", "regressed"),
    ]


def test_a_worst_case_asks_for_more_complete_photos_and_not_for_more_photos():
    right = {"clean": [1] * 40, "system/a/b": [1] * 40, "system/a/c": [1] * 10}
    plain, system = make_results(right).provenance.families
    plans = plain, system.model_copy(update={"per_image": 1, "complete": 10})
    sides = (make_results(right, name, families=plans) for name in "ab")
    (finding,) = judge(*sides, {"metric": "system/worst/top1", "max_drop": 0.02}).findings
    alone = paired_test([1] * 10, [1] * 10, max_drop=0.02)
    assert (finding.images_needed, finding.capped_by) == (alone.images_needed, "system.complete")


@pytest.mark.parametrize(
    "how", [{"precision": "float16"}, {"runtime": "torch"}, {"device": "cuda"}]
)
def test_one_model_run_in_another_way_is_judged_on_its_answers(how):
    whole, harmed, margin = clean(90), clean(60, **how), {"max_drop": 0.05}
    verdict = judge(harmed, whole, margin)
    assert verdict.outcome == "regressed"
    assert not any("same model" in note for note in verdict.notes)
    assert judge(harmed, harmed, margin, anchor=whole).outcome == "regressed"
