import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robustgate.diagnosis.differences import Difference
from robustgate.diagnosis.experiment import OutOfBudgetError
from robustgate.diagnosis.parts import grouped
from robustgate.diagnosis.search import Search

LAYERS = [
    Difference(
        f"s{n // 8}.b{n % 8}", "weights", "", f"s{n // 8}.b{n % 8}", alignment="any", layer=n
    )
    for n in range(40)
]


def search(recovers, differences=LAYERS, most=np.inf):
    tried = set()

    def score(swaps):
        tried.add(swaps)
        if len(tried) > most:
            raise OutOfBudgetError
        return recovers({own.layer for own in swaps})

    found = Search(
        differences,
        lambda hybrids: [score(own) for own in hybrids],
        lambda swaps: np.full(100, score(swaps), float),
        np.ones(100),
        size=1000,
    )
    return {own.layer for own in found.run()}, len(tried), found


@given(st.sets(st.integers(0, 39), min_size=1, max_size=4))
def test_parts_that_only_help_together_are_found_wherever_they_are(needed):
    kept, tried, _ = search(lambda swapped: swapped >= needed)
    assert kept == needed
    assert tried <= 25 * len(needed)


@given(st.sets(st.integers(0, 39), min_size=2, max_size=4))
def test_each_of_several_separate_causes_is_found(needed):
    assert search(lambda swapped: len(swapped & needed) / len(needed))[0] == needed


def quantised(growths):
    return [
        Difference(str(n), "quantisation", "", "", False, "any", n, (), own)
        for n, own in enumerate(growths)
    ]


def test_of_two_parts_that_each_suffice_the_smaller_is_kept():
    assert search(bool, quantised([900, 10]))[0] == {1}
    assert search(bool, quantised([10, 900]))[0] == {0}


@pytest.mark.parametrize(
    ("shares", "growths", "kept"),
    [
        ([15 / 16, 1 / 16], [10, 500], {0}),
        ([15 / 16, 1 / 16], [10, 20], {0, 1}),
        ([0.7, 0.3], [10, 500], {0, 1}),
        ([1 / 16, 15 / 16], [500, 500], {1}),
    ],
)
def test_a_small_share_is_not_worth_a_much_larger_file(shares, growths, kept):
    assert search(lambda swapped: sum(shares[n] for n in swapped), quantised(growths))[0] == kept


def test_what_is_traded_for_size_is_not_spent_on_a_key():
    keys = [Difference(name, "preprocessing", "", layer=n) for n, name in ((1, "a"), (2, "b"))]
    shares = [3 / 32, 27 / 32, 2 / 32]
    kept, *_ = search(lambda swapped: sum(shares[n] for n in swapped), [*keys, *quantised([100])])
    assert {1, 2} <= kept


def test_many_small_shares_are_not_all_given_up_for_size():
    kept, *_ = search(lambda swapped: len(swapped) / 16, quantised([100] * 16))
    assert len(kept) == 13


def test_a_search_that_runs_out_keeps_what_it_has_not_ruled_out():
    kept, _, found = search(lambda swapped: 17 in swapped, most=4)
    assert found.ran_out
    assert {17} < kept < set(range(40))


def test_many_parts_are_joined_within_their_stages():
    groups = grouped(frozenset([*LAYERS[:8], *LAYERS[32:36]]), (), LAYERS)
    assert len(groups) == 6
    assert all(len({own.layer // 8 for own in group.differences}) == 1 for group in groups)
    assert sum(len(group.differences) for group in groups) == 12
