from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robustgate.gates.looks import extents, spend
from robustgate.spec.conditions import Extent


def test_photos_grow_first_and_then_conditions():
    steps = extents(Extent(images=1000, per_image=5), 1, 75)
    assert [(step.images, step.per_image) for step in steps] == [
        *((images, 1) for images in (50, 100, 200, 400, 1000)),
        *((1000, conditions) for conditions in (2, 5, 10, 20, 40, 75)),
    ]


@given(st.integers(1, 60_000), st.integers(1, 20), st.integers(0, 80))
def test_looks_are_nested_and_spend_the_error_rate_once(images, per_image, more):
    suite = Extent(images=images, per_image=per_image)
    looks = spend(extents(suite, 1, per_image + more), suite)
    steps = [look.extent for look in looks]
    assert suite in steps
    assert all(a.images <= b.images and a.per_image <= b.per_image for a, b in pairwise(steps))
    assert sum(1 - look.confidence(0.95) for look in looks) == pytest.approx(0.05)
    assert looks[-1].share > 0.69
