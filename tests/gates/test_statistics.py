import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from robustgate import paired_test
from tests.support import refused


def pair(images, lost, gained):
    """Scores for a candidate that gets `lost` more photos wrong, and `gained` more right."""
    candidate, baseline = np.ones((2, images))
    candidate[:lost] = 0
    baseline[lost : lost + gained] = 0
    return candidate, baseline


def chance_of(outcome, images, loses, gains, max_drop):
    """Exact, by going through every likely pair of counts."""
    total = 0.0
    for lost, chance in enumerate(binom.pmf(range(images + 1), images, loses)):
        if chance > 1e-6:
            joint = chance * binom.pmf(range(images - lost + 1), images - lost, gains / (1 - loses))
            for gained in np.flatnonzero(joint > 1e-7):
                if paired_test(*pair(images, lost, gained), max_drop=max_drop).outcome == outcome:
                    total += joint[gained]
    return total


def test_bounds_worked_out_by_hand():
    # z = 1.645 gives 1.569 pseudo-photos. For the lower bound the differences then sum to -11.569,
    # and their squares to 21.569, over 101.569 photos.
    test = paired_test(*pair(100, 15, 5), max_drop=0.05)
    assert test.difference == pytest.approx(-0.1)
    assert (test.lower, test.upper) == pytest.approx((-0.1871, -0.0087), abs=1e-4)


@pytest.mark.parametrize(
    ("max_drop", "outcome"), [(0.19, "pass"), (0.05, "inconclusive"), (0.008, "regressed")]
)
def test_the_three_outcomes(max_drop, outcome):
    assert paired_test(*pair(100, 15, 5), max_drop=max_drop).outcome == outcome


def test_agreeing_on_twenty_photos_proves_little():
    assert paired_test(*pair(20, 0, 0), max_drop=0.1).outcome == "inconclusive"


@pytest.mark.parametrize("images", [20, 135, 300, 1000])
@pytest.mark.parametrize(("margin", "gains"), [(0.02, 0), (0.02, 0.04), (0.1, 0), (0.1, 0.1)])
def test_a_drop_equal_to_the_margin_is_misjudged_at_most_one_time_in_twenty(images, margin, gains):
    assert chance_of("pass", images, margin + gains, gains, margin) <= 0.05
    assert chance_of("regressed", images, margin + gains, gains, margin) <= 0.05


def test_it_is_not_timid():
    assert chance_of("pass", 2000, 0.05, 0.05, max_drop=0.02) > 0.8
    assert chance_of("regressed", 2000, 0.075, 0.025, max_drop=0.02) > 0.95


def test_the_number_of_images_needed_does_settle_it():
    needed = paired_test(*pair(100, 10, 10), max_drop=0.02).images_needed
    assert paired_test(*pair(needed, needed // 10, needed // 10), max_drop=0.02).outcome == "pass"
    fewer = needed - 200
    assert paired_test(*pair(fewer, fewer // 10, fewer // 10), max_drop=0.02).outcome != "pass"
    assert paired_test(*pair(100, 2, 0), max_drop=0.02).images_needed is None


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1), st.floats(0.5, 0.999))
def test_bounds_hold_the_difference_and_mirror(scores, confidence):
    candidate, baseline = zip(*scores, strict=True)
    test = paired_test(candidate, baseline, max_drop=0.1, confidence=confidence)
    mirror = paired_test(baseline, candidate, max_drop=0.1, confidence=confidence)
    assert -1 <= test.lower <= test.difference <= test.upper <= 1
    assert test.lower < test.upper
    assert (mirror.lower, mirror.upper) == pytest.approx((-test.upper, -test.lower))


@pytest.mark.parametrize(
    ("candidate", "options", "message"),
    [
        ([1, np.nan], {}, "NaN"),
        ([1, 2], {}, "from 0 to 1"),
        ([], {}, "non-empty"),
        ([1], {}, "same order"),
        ([1, 1], {"max_drop": 2}, "0.02"),
        ([1, 1], {"confidence": 95}, "less than 1"),
    ],
)
def test_bad_arguments(candidate, options, message):
    with refused(message):
        paired_test(candidate, [1, 1], **{"max_drop": 0.1} | options)
