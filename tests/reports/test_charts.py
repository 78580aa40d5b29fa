import pytest

from robustgate.reports.charts import Axis, HeatMap, Interval, budget, is_clear, lines, sample_size
from robustgate.results.breakdowns import Accuracy, AttackCurve, CorruptionAccuracy, Step
from tests.reports.verdicts import UNFINISHED, finding

AXIS = Axis(-0.2, 0.2)


def test_an_interval_is_placed_against_its_margin():
    assert AXIS.place(finding()) == Interval(20, 25, 30, 37.5, fails_below=True)
    assert AXIS.place(finding(rule="max_rise")) == Interval(20, 25, 30, 62.5, fails_below=False)
    assert AXIS.place(finding(**UNFINISHED)) is None


def test_negative_flips_are_plotted_and_not_the_difference():
    flips = finding(rule="max_negative_flips", negative_flips=0.1, lower=0.08, upper=0.12)
    assert AXIS.place(flips) == Interval(70, 75, 80, 62.5, fails_below=False)


def test_a_distance_fits_the_frame_without_stretching_it():
    figures = {"limit": 2, "baseline": 1, "candidate": 2, "lower": -1, "upper": 4}
    distance = finding("perturbation/top5_distance", rule="max_rise", **figures)
    assert Axis.spanning([finding(), distance]) == Axis.spanning([finding()])
    assert AXIS.place(distance)[:4] == pytest.approx((38.75, 61.25, 95, 72.5), abs=0.06)


def test_ticks_are_round_numbers_of_points():
    assert Axis(-0.25, 0.25).ticks == {"-20": 10, "-10": 30, "0": 50, "+10": 70, "+20": 90}
    assert list(Axis(-0.011, 0.001).ticks) == ["-1", "-0.8", "-0.6", "-0.4", "-0.2", "0"]


def test_small_changes_are_painted_faintly():
    cell = Accuracy(100, 0.5, 0.55, error=0.03)
    assert HeatMap([CorruptionAccuracy("fog", False, {1: cell}, cell)]).heat(cell) == 0.2
    assert not is_clear(cell)
    assert is_clear(Accuracy(100, 0.5, 0.55, error=0.02))


def test_a_curve_has_a_line_only_for_a_model_that_was_attacked():
    steps = [Step("clean", None, Accuracy(9, 1, None)), Step("a", 2 / 255, Accuracy(5, 0.2, None))]
    curve = AttackCurve("fgsm", "linf", steps)
    assert lines(curve) == {"candidate": [(25, 0), (75, 80)]}
    assert [budget(curve, step) for step in steps] == ["clean", "2/255"]
    assert sample_size(step.accuracy for step in steps) == "5 to 9 photos"
