import pytest

from robustgate import Results
from robustgate.gates.gate import apply_policy
from robustgate.gates.policy import load_policy
from robustgate.reports import wording
from robustgate.reports.notes import notes
from robustgate.results.table import Prediction, Row
from tests.gates.support import clean, judge
from tests.support import describe_model, make_results, refused, results_of, write

EACH_CLASS = {"slice": {"class": "*"}, "tolerance": "10%"}
MARGIN = {"max_drop": "6%", "tolerance": "1%"}


def answers(name, photos, classes=None):
    """`photos` has each one's label and answer. The classes are named by their numbers."""
    classes = classes or [str(n) for n in range(1 + max(map(max, photos)))]
    index = {int(own): at for at, own in enumerate(classes)}
    rows = [
        Row(f"{at}.jpg", "clean", index.get(label), Prediction([index[answer]], 0.5))
        for at, (label, answer) in enumerate(photos)
    ]
    return results_of(rows, describe_model(onnx_sha256=name, weights_sha256=name, classes=classes))


def perfect(classes, each):
    return [(label, label) for label in range(classes) for _ in range(each)]


def lose(photos, lost, to=1):
    return [(label, to if answer == lost else answer) for label, answer in photos]


@pytest.mark.parametrize(
    ("right", "outcome"), [(1000, "pass"), (990, "pass"), (965, "regressed"), (900, "regressed")]
)
def test_a_loss_that_is_proven_beyond_the_tolerance_blocks_within_the_margin(right, outcome):
    verdict = judge(clean(right, 1000), clean(1000, 1000, "b"), MARGIN)
    assert (verdict.outcome, verdict.findings[0].tolerance) == (outcome, 0.01)


def test_a_tolerance_alone_claims_nothing_and_says_what_it_could_have_missed():
    verdict = judge(clean(18, 20), clean(20, 20, "b"), {"tolerance": "2%"})
    (finding,) = verdict.findings
    assert (verdict.outcome, finding.rule) == ("pass", "tolerance")
    assert f"could have missed a loss of {-100 * finding.lower:.1f} points" in notes(verdict)[-1]
    assert finding.lower < -0.25


def test_where_lower_is_better_a_tolerance_guards_against_a_rise():
    def sides(changed):
        right = {"clean": [1] * 200, "system/decoder/opencv": [0] * changed + [1] * (200 - changed)}
        return make_results(right, f"model{changed}")

    check = {"metric": "system/change_rate", "tolerance": "2%"}
    assert judge(sides(40), sides(0), check).outcome == "regressed"
    assert judge(sides(0), sides(40), check).passed


def test_a_tolerance_above_its_margin_is_refused(tmp_path):
    text = "checks: [{metric: clean/top1, max_drop: 2%, tolerance: 3%}]"
    with refused("checks[0] has a tolerance above its max_drop", "Lower the tolerance"):
        load_policy(write(tmp_path / "policy.yaml", text))


def test_a_class_of_nine_photos_that_collapses_blocks_and_is_named_first():
    before = [*perfect(9, 20), *[(9, 9)] * 8, (9, 0)]
    after = [*lose(before, 9)[1:], (0, 9)]  # it still predicts the class, wrongly
    after = [after[-1], *after[:-1]]
    verdict = judge(answers("a", after), answers("b", before), {"min": "99%"}, EACH_CLASS)
    assert [f.name for f in verdict.findings if f.blocks] == ["clean/top1", "clean/top1[class=9]"]
    assert wording.causes(verdict)[0].startswith("clean/top1[class=9] fell 88.9 points")


def test_a_class_of_five_among_hundreds_blocks_only_if_it_is_never_predicted():
    before = perfect(200, 5)
    verdict = judge(answers("a", lose(before, 7)), answers("b", before), MARGIN, EACH_CLASS)
    assert [(f.slice, f.never_predicted) for f in verdict.findings if f.blocks] == [
        ("class=7", True)
    ]
    assert "never predicts this class" in wording.causes(verdict)[0]
    unlucky = [(0, 7), *lose(before, 7)[1:]]
    assert judge(answers("a", unlucky), answers("b", before), MARGIN, EACH_CLASS).passed


def test_hundreds_of_classes_do_not_blunt_the_other_checks():
    def upper(classes):
        before = perfect(classes, 1200 // classes)
        after = [
            (label, 1 if at % 30 == 0 and label != 1 else label)
            for at, (label, _) in enumerate(before)
        ]
        first = judge(answers("a", after), answers("b", before), MARGIN, EACH_CLASS).findings[0]
        return first.upper - first.difference

    assert upper(400) == pytest.approx(upper(4), abs=0.002)


def test_an_added_class_is_reported_and_the_rest_are_compared():
    photos = perfect(3, 100)
    new, old = answers("a", photos), answers("b", lose(photos, 2), ["0", "1"])
    verdict = judge(new, old, MARGIN, EACH_CLASS)
    assert verdict.passed
    assert [(f.slice, f.images, f.candidate) for f in verdict.findings] == [
        (None, 200, 1),
        ("class=0", 100, 1),
        ("class=1", 100, 1),
        ("class=2", 100, 1),
    ]
    assert "adds the class 2. It is right on 100.0% of 100 photos" in " ".join(notes(verdict))
    assert judge(new, old, MARGIN, on_added_class="block").outcome == "regressed"


def test_a_dropped_class_blocks_unless_the_policy_allows_it():
    photos = perfect(3, 100)
    new, old = answers("a", lose(photos, 2), ["0", "1"]), answers("b", photos)
    (cause,) = wording.causes(judge(new, old, MARGIN))
    assert "drops the class 2" in cause
    assert "on_dropped_class: pass" in cause
    assert judge(new, old, MARGIN, on_dropped_class="pass").passed


def test_a_class_that_the_anchor_lacks_is_still_held_to_the_baseline():
    photos = perfect(3, 100)
    anchor = answers("c", lose(photos, 2), ["0", "1"])
    verdict = judge(answers("a", lose(photos, 2)), answers("b", photos), EACH_CLASS, anchor=anchor)
    assert [(f.slice, f.against) for f in verdict.findings if f.blocks] == [("class=2", "baseline")]


def test_a_group_of_photos_counts_as_one_observation():
    ours, theirs = clean(300, 300), clean(300, 300, "b")
    assert judge(ours, theirs, MARGIN).passed
    groups = {f"{photo}.jpg": f"{photo % 10}.jpg" for photo in range(300)}
    data = ours.provenance.data.model_copy(update={"groups": groups})
    verdict = judge(clean(300, 300, data=data), clean(300, 300, "b", data=data), MARGIN)
    assert (verdict.outcome, verdict.findings[0].images) == ("inconclusive", 10)
    assert any("count as 10 observations" in note for note in verdict.notes)


def test_a_policy_without_tolerances_from_an_earlier_init_is_told_how_to_upgrade(tmp_path):
    names = ["clean", "corruption/fog/1", "system/decoder/opencv"]
    sides = [make_results(dict.fromkeys(names, [1] * 200), model) for model in "ab"]
    checks = "".join(
        f"\n- {{metric: {m}/top1, max_drop: 5%}}" for m in ("clean", "corruption/*", "system")
    )
    policy = load_policy(write(tmp_path / "pr.yaml", f"checks:{checks}"))
    (note,) = apply_policy(*sides, policy, "gates/pr.yaml").notes
    assert "misses a lost class" in note
    assert "delete it and run robustgate init" in note


def test_a_blocked_model_that_looks_retrained_is_told_about_calibrate():
    before = [
        (label, (label + (at % 10 == 0)) % 3) for at, (label, _) in enumerate(perfect(3, 100))
    ]
    other = [(label, (label + (at % 7 == 1)) % 3) for at, (label, _) in enumerate(before)]
    damaged = [(label, (label + (at % 5 == 0)) % 3) for at, (label, _) in enumerate(before)]

    def is_told(photos, **policy):
        verdict = judge(answers("a", photos), answers("b", before), MARGIN, **policy)
        assert not verdict.passed
        return any("robustgate calibrate" in note for note in verdict.notes)

    assert is_told(other)
    assert not is_told(damaged)
    assert not is_told(other, calibrated_on=4)


def test_a_class_that_is_one_group_cannot_collapse_and_pass():
    before = perfect(3, 100)
    data = answers("a", before).provenance.data
    data = data.model_copy(update={"groups": {f"{at}.jpg": "200.jpg" for at in range(200, 300)}})
    sides = [answers("a", lose(before, 2)), answers("b", before)]
    sides = [Results(s.predictions, s.provenance.model_copy(update={"data": data})) for s in sides]
    verdict = judge(*sides, MARGIN, EACH_CLASS)
    assert [f.slice for f in verdict.findings if f.blocks] == [None, "class=2"]
    assert "photo by photo it has regressed" in wording.causes(verdict)[0]


def test_a_class_that_is_too_small_to_block_is_named_if_it_is_never_predicted():
    before = perfect(300, 2)
    verdict = judge(answers("a", lose(before, 7)), answers("b", before), MARGIN, EACH_CLASS)
    assert verdict.passed
    assert "never predicted 7, which" in " ".join(notes(verdict))


def test_a_calibrated_tolerance_does_not_excuse_a_class_that_is_never_predicted():
    before = [*perfect(9, 30), *[(9, 9)] * 13, *[(9, 0)] * 13]
    sides, wide = (answers("a", lose(before, 9)), answers("b", before)), {"tolerance": "50%"}
    assert judge(*sides, EACH_CLASS | wide).passed
    assert judge(*sides, EACH_CLASS | wide, calibrated_on=4).outcome == "regressed"


@pytest.mark.parametrize(("wavers_on", "passed"), [({2}, True), ({1, 2}, False)])
def test_a_class_that_one_model_lacks_is_left_out_of_the_flip_rate(wavers_on, passed):
    def side(name, classes, unsteady):
        rows = []
        for at in range(600):
            label = at % 3 if at % 3 < len(classes) else None
            rows.append(Row(f"{at}.jpg", "clean", label, Prediction([label or 0], 0.5)))
            for frame in range(3):
                answer = Prediction([frame % 2 if at % 3 in unsteady else label], 0.5)
                rows.append(Row(f"{at}.jpg", "perturbation/rotate", label, answer, frame))
        return results_of(rows, describe_model(onnx_sha256=name, classes=classes))

    sides = side("a", ("0", "1"), wavers_on), side("b", ("0", "1", "2"), set())
    check = {"metric": "perturbation/flip_rate", "max_rise": "5%"}
    assert judge(*sides, check, on_dropped_class="pass").passed == passed
