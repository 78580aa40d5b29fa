"""The oracle is a two-class linear model, for which the best attack in each norm is known."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from robustgate.attacks.gradient import Trial, ascent, fgsm, mim, pgd
from robustgate.attacks.libraries import apgd, apgd_targeted, ddn, fab, square
from robustgate.attacks.norms import NORMS, size
from robustgate.models.batching import Batcher
from tests.support import refused

SEEDED = torch.Generator().manual_seed(0)
WEIGHTS = torch.randn(48, generator=SEEDED)
IMAGES = 0.3 + 0.4 * torch.rand(200, 3, 4, 4, generator=SEEDED)
BUDGETS = {"linf": 0.015, "l2": 0.08, "l1": 0.25}  # too small to reach 0 or 1
DUALS = {"linf": 1, "l2": 2, "l1": torch.inf}


def linear(images):
    margin = (images.flatten(1) - 0.5) @ WEIGHTS
    return torch.stack([torch.zeros_like(margin), margin], dim=1)


def fools(examples, labels):
    return linear(examples).argmax(1) != labels


LABELS = linear(IMAGES).argmax(1)


def breakable(norm, share=1.0):
    """The margin can be moved by the budget times the weights' dual norm."""
    return linear(IMAGES)[:, 1].abs() < share * BUDGETS[norm] * WEIGHTS.norm(DUALS[norm])


def trial(norm="linf", /, **changes):
    fields = {
        "network": linear,
        "images": IMAGES,
        "labels": LABELS,
        "norm": NORMS[norm],
        "budget": BUDGETS[norm],
        "steps": 30,
        "generators": [np.random.default_rng(seed) for seed in range(len(IMAGES))],
        "fooled": fools,
    }
    return Trial(**fields | changes)


@pytest.mark.parametrize("norm", NORMS)
def test_the_oracle_is_not_trivial(norm):
    assert 50 < breakable(norm).sum() < 150


@pytest.mark.parametrize("scale", [1, 1000, 1e-6], ids=["plain", "saturated", "flat"])
@pytest.mark.parametrize(
    ("attack", "norm"), [(pgd, "linf"), (pgd, "l2"), (pgd, "l1"), (mim, "linf")]
)
def test_iterative_attacks_break_exactly_the_breakable(attack, norm, scale):
    examples = attack(trial(norm, network=lambda images: scale * linear(images), steps=300))
    assert torch.equal(fools(examples, LABELS), breakable(norm))


def test_fgsm_breaks_exactly_the_breakable():
    examples = fgsm(IMAGES, ascent(linear, IMAGES, LABELS), BUDGETS["linf"])
    assert torch.equal(fools(examples, LABELS), breakable("linf"))


def test_ddn_comes_within_its_last_step_of_the_answer():
    """Its radius moves by 5% at a time."""
    (examples,) = ddn(linear, IMAGES, LABELS, [BUDGETS["l2"]])
    broken = fools(examples, LABELS)
    assert (breakable("l2", 0.95) <= broken).all()
    assert (broken <= breakable("l2")).all()


def test_square_reaches_the_answer_without_gradients():
    """The library's squares never cover the last row or column, so the model ignores those."""
    images = torch.nn.functional.pad(IMAGES, (0, 1, 0, 1), value=0.5)
    examples = square(
        trial(network=lambda x: linear(x.detach()[..., :4, :4]), images=images, steps=10_000)
    )
    assert torch.equal(fools(examples[..., :4, :4], LABELS), breakable("linf"))


@pytest.mark.parametrize("part", [apgd, fab])
def test_autoattacks_gradient_parts_reach_the_answer(part):
    broken = fools(part(trial(classes=2)), LABELS)
    assert (breakable("linf", 0.98 if part is fab else 1) <= broken).all()
    assert (broken <= breakable("linf")).all()


def test_apgd_t_reaches_the_answer_with_four_classes():
    def with_two_hopeless_classes(images):
        return torch.cat([linear(images), torch.tensor([[-20.0, -30.0]]).expand(len(images), 2)], 1)

    examples = apgd_targeted(trial(network=with_two_hopeless_classes, classes=4))
    assert torch.equal(fools(examples, LABELS), breakable("linf"))


def test_autoattack_drops_apgd_t_below_four_classes():
    assert torch.equal(apgd_targeted(trial(classes=3)), IMAGES)


def test_library_attacks_leave_the_global_generator_alone():
    before = torch.get_rng_state()
    square(trial(steps=5))
    assert torch.equal(torch.get_rng_state(), before)


def test_fgsm_follows_the_cross_entropy_with_many_classes():
    layer = torch.randn(48, 10, generator=torch.Generator().manual_seed(1))
    inputs = IMAGES.clone().requires_grad_()
    torch.nn.functional.cross_entropy(inputs.flatten(1) @ layer, LABELS).backward()
    examples = fgsm(IMAGES, ascent(lambda images: images.flatten(1) @ layer, IMAGES, LABELS), 0.01)
    assert torch.equal(examples, IMAGES + 0.01 * inputs.grad.sign())


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("budget", [0, 0.01, 0.3, 5])
def test_examples_stay_within_the_budget_at_the_edge_of_the_range(norm, budget):
    images = (IMAGES > 0.5).float()
    examples = pgd(trial(norm, images=images, budget=budget, labels=linear(images).argmax(1)))
    assert size(examples - images, NORMS[norm].order).max() <= budget + 1e-5
    assert 0 <= examples.min() <= examples.max() <= 1


@pytest.mark.parametrize("norm", NORMS)
def test_the_check_on_examples_can_fail(norm):
    ball = NORMS[norm]
    length = float(size(torch.full((1, 3, 4, 4), 0.01), ball.order))
    assert ball.holds(IMAGES + 0.01, IMAGES, length)
    assert not ball.holds(IMAGES + 0.0101, IMAGES, length)
    assert not ball.holds(IMAGES + 0.5, IMAGES, 100)
    assert not ball.holds(IMAGES * torch.nan, IMAGES, 100)


@given(st.integers(0, 2**32), st.floats(0.05, 3))
def test_the_l1_projection_is_as_near_as_a_solvers(seed, radius):
    rng = np.random.default_rng(seed)
    centre, change = rng.random(6), rng.normal(0, 0.6, 6)
    room = np.where(change > 0, 1 - centre, centre)
    best = minimize(
        lambda lengths: ((lengths - np.abs(change)) ** 2).sum(),
        np.zeros(6),
        bounds=[(0, most) for most in room],
        constraints={"type": "ineq", "fun": lambda lengths: radius - lengths.sum()},
        tol=1e-12,
    )
    points, centres = (torch.tensor(x).view(1, 3, 2, 1) for x in (centre + change, centre))
    ours = NORMS["l1"].project(points, centres, radius).flatten().numpy()
    assert ours == pytest.approx(centre + np.sign(change) * best.x, abs=1e-4)


def test_momentum_carries_mim_past_a_gradient_that_turns():
    """The first three gradients point up and the fourth down, so MIM takes four steps up."""
    signs = iter([1, 1, 1, -1])

    def network(images):
        push = next(signs) * images.flatten(1).sum(dim=1)
        return torch.stack([push - push.detach() + 5, push * 0 + 10], dim=1)

    centred = NORMS["linf"]._replace(draw=lambda rng, shape: np.zeros(shape, np.float32))
    settings = {"norm": centred, "budget": 0.1, "steps": 4, "labels": torch.ones_like(LABELS)}
    assert torch.allclose(mim(trial(network=network, **settings)), IMAGES + 0.1)


def batch_sizes(**changes):
    sizes = []
    pgd(trial(network=lambda images: sizes.append(len(images)) or linear(images), **changes))
    return sizes


def test_a_broken_image_leaves_the_batch():
    sizes = batch_sizes()
    assert sizes == sorted(sizes, reverse=True)
    assert (sizes[0], sizes[-1]) == (200, 200 - breakable("linf").sum())
    assert len(batch_sizes(budget=0.25)) < 10


def test_batches_are_refilled_as_images_leave_and_the_examples_are_the_same():
    sizes = batch_sizes(in_batches=Batcher(16).map)
    assert sum(sizes) == sum(batch_sizes())
    assert sum(size < 16 for size in sizes) <= 30  # only the last of each step
    assert torch.equal(mim(trial(in_batches=Batcher(16).map)), mim(trial()))


def test_an_image_stays_until_the_judged_model_is_fooled():
    assert batch_sizes(fooled=lambda examples, labels: labels < 0) == [200] * 30


def test_a_nan_gradient_is_an_error_not_a_robust_model():
    with refused("NaN"):
        ascent(lambda images: linear((images * 0).sqrt()), IMAGES, LABELS)
