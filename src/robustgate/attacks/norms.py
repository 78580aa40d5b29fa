"""The three norms: how to measure a change, start inside the ball, step, and project back."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from robustgate.spec.conditions import Norm

_L1_SHARE = 0.01  # of the gradient's entries that an L1 step moves
_BISECTIONS = 24  # the bits of a float32


class LpNorm(NamedTuple):
    order: float
    draw: Callable[[Generator, tuple[int, ...]], NDArray[np.float32]]  # uniform in the unit ball
    direction: Callable[[Tensor, Tensor], Tensor]  # (gradient, point) -> a step of length 1
    project: Callable[[Tensor, Tensor, float], Tensor]  # (points, centres, radius), inside [0, 1]

    def holds(self, examples: Tensor, images: Tensor, budget: float) -> bool:
        """Whether every example is an image within the budget, give or take float32's rounding."""
        rounding = 1e-5 * budget + 2**-23 * images[0].numel() ** (1 / self.order)
        within = size((examples - images).double(), self.order) <= budget + rounding
        return bool(within.all() and examples.min() >= 0 and examples.max() <= 1)


def size(changes: Tensor, order: float) -> Tensor:
    """Each image's norm, shaped to broadcast against the images."""
    norms: Tensor = torch.linalg.vector_norm(changes, order, dim=(1, 2, 3), keepdim=True)
    return norms


def unit(changes: Tensor, order: float) -> Tensor:
    # Scaling by the largest entry first keeps the squares of a tiny gradient from underflowing.
    scaled = changes / size(changes, torch.inf).clamp(min=torch.finfo(changes.dtype).tiny)
    return scaled / size(scaled, order).clamp(min=1)


def _movable(gradient: Tensor, points: Tensor) -> Tensor:
    """A step is not spent on pushing black pixels down or white ones up."""
    return gradient * torch.where(gradient > 0, points < 1, points > 0)


def _draw_linf(rng: Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    return 2 * rng.random(shape, np.float32) - 1


def _project_linf(points: Tensor, centres: Tensor, radius: float) -> Tensor:
    return points.clamp(centres - radius, centres + radius).clamp_(0, 1)


def _draw_l2(rng: Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    normal = rng.standard_normal(shape)
    return np.asarray(normal * rng.random() ** (1 / normal.size) / np.linalg.norm(normal), "f4")


def _project_l2(points: Tensor, centres: Tensor, radius: float) -> Tensor:
    changes = points.clamp(0, 1) - centres
    lengths = size(changes.double(), 2).to(changes.dtype)
    return (centres + changes * torch.where(lengths > radius, radius / lengths, 1)).clamp_(0, 1)


def _draw_l1(rng: Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    laplace = rng.laplace(size=shape)
    return np.asarray(laplace / (np.abs(laplace).sum() + rng.exponential()), "f4")


def _steepest_l1(gradient: Tensor, points: Tensor) -> Tensor:
    gradient = _movable(gradient, points)
    count = max(1, round(_L1_SHARE * gradient[0].numel()))
    cutoff = gradient.abs().flatten(1).topk(count).values[:, -1].view(-1, 1, 1, 1)
    return unit(gradient * (gradient.abs() >= cutoff), 1)


def _project_l1(points: Tensor, centres: Tensor, radius: float) -> Tensor:
    """Exactly onto the part of the ball inside [0, 1] (Croce and Hein, arXiv 2103.01208).

    The projection shrinks every change by one amount, which is found by bisection.
    """
    changes = points - centres
    lengths, room = changes.abs(), torch.where(changes > 0, 1 - centres, centres)

    def shrunk(amount: Tensor) -> Tensor:
        return torch.minimum((lengths - amount).clamp_(min=0), room)

    def fits(amount: Tensor) -> Tensor:
        return shrunk(amount).sum(dim=(1, 2, 3), keepdim=True) <= radius

    high = size(changes, torch.inf)
    low = torch.zeros_like(high)
    high = torch.where(fits(low), low, high)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        enough = fits(middle)
        low, high = torch.where(enough, low, middle), torch.where(enough, middle, high)
    return (centres + changes.sign() * shrunk(high)).clamp_(0, 1)


NORMS: dict[Norm, LpNorm] = {
    "linf": LpNorm(torch.inf, _draw_linf, lambda gradient, points: gradient.sign(), _project_linf),
    "l2": LpNorm(2, _draw_l2, lambda g, points: unit(_movable(g, points), 2), _project_l2),
    "l1": LpNorm(1, _draw_l1, _steepest_l1, _project_l1),
}
