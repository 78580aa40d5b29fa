"""Outputs that no figure can rest on: not finite, random, or dependent on the rest of the batch."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from robustgate.errors import RobustgateError
from robustgate.spec.arrays import Batch, Logits

if TYPE_CHECKING:
    from torch import Tensor

    from robustgate.models.runtime import Images

Score = Callable[[Batch], Logits]

PROBE_IMAGES = 8
_REPEATS = 20  # a light dropout leaves most passes alike
# As a share of an image's range of logits. Batches of one shape run the same kernels, and so round
# alike, in any number format.
_SAME_SHAPE_TOLERANCE = 1e-4
# As a share of the largest logit. Another batch size may run other kernels, whose rounding int8
# and float16 amplify.
_OTHER_SHAPE_TOLERANCE = 0.1


class MisbehaviourError(RobustgateError):
    """A fault on one image of a batch. Only a caller knows which photo that was made from."""

    def __init__(self, fault: str, remedy: str, row: int, image: Batch) -> None:
        super().__init__(fault, remedy, row, image)  # all of them, so that it can be pickled
        self.fault, self.remedy, self.row, self.image = fault, remedy, row, image

    def __str__(self) -> str:
        return str(RobustgateError(f"{self.fault}. {self.remedy}"))

    def on(self, photo: str, role: str = "model") -> RobustgateError:
        """A candidate and its baseline may have one title, so the role is named too."""
        whose = "it" if role == "model" else f"the {role}"
        return RobustgateError(
            f"{self.fault}, first on {photo}, so {whose} cannot be judged. {self.remedy}"
        )


def on_host(images: "Images") -> Batch:
    return images if isinstance(images, np.ndarray) else images.detach().cpu().numpy()


def require_finite(logits: Logits, images: "Images", title: str, hint: str = "") -> None:
    _refuse_first(
        np.asarray(~np.isfinite(logits).all(axis=1)),
        images,
        f"{title} gives NaN or infinite logits",
        "Check its weights and preprocessing, and look for a division, root or logarithm that "
        f"such an image puts out of range.{hint}",
    )


def require_finite_gradient(gradient: "Tensor", images: "Tensor", title: str) -> None:
    """An attack's own arithmetic may have made an image NaN, which is no fault of the model's."""
    sound, usable = (values.isfinite().flatten(1).all(dim=1) for values in (images, gradient))
    _refuse_first(
        (sound & ~usable).cpu().numpy(),
        images,
        f"{title} has a NaN or infinite gradient",
        "Look for a root, a norm or a division at zero, also in the unused side of a torch.where.",
    )


def require_repeatable(score: Score, images: Batch, title: str) -> None:
    first = score(images)
    for _ in range(_REPEATS):
        require_same(first, score(images), images, title)


def require_same(logits: Logits, again: Logits, images: "Images", title: str) -> None:
    """From two passes over one batch."""
    _refuse_first(
        _differ(logits, again),
        images,
        f"{title} gives random logits, which change from one pass to the next",
        "Turn off its dropout and any other noise. In torch, look for F.dropout without "
        "training=self.training, and for a train() that overrides eval(). Export an ONNX file "
        "again after model.eval().",
    )


def require_independent(score: Score, images: Batch, title: str) -> None:
    """An image must get the same logits beside other images, and by itself."""
    batch = np.resize(images, (max(len(images), 2), *images.shape[1:]))
    # Every other image is replaced, since a file with a fixed batch size takes a few at a time.
    mixed = batch.copy()
    mixed[1::2] = _unlike_a_photo(images.shape[1:])
    logits, beside_others = score(batch), score(mixed)
    changed = _differ(logits, beside_others)
    changed[1::2] = False
    if not changed.any():
        last = len(batch) - 1
        gap = np.abs(_finite(score(batch[last:])[0]) - _finite(logits[last])).max()
        changed[last] = gap > _OTHER_SHAPE_TOLERANCE * np.abs(_finite(beside_others[::2])).max()
    if changed.any():
        require_repeatable(lambda _: score(batch)[: len(images)], images, title)
        _refuse_batch_dependence(changed if len(images) > 1 else np.array([True]), images, title)


def require_only_ranges_shared(score: Score, images: Batch, title: str) -> None:
    """For a file that quantises by its batch's least and greatest values.

    A second copy of an image leaves those as they are, but moves any sum over the batch.
    """
    pair = np.stack([_unlike_a_photo(images.shape[1:]), images[0]])
    changed = _differ(score(pair)[-1:], score(pair[[0, 0, 1]])[-1:])
    _refuse_batch_dependence(changed, images, title)


def without_softmax(logits: Logits) -> NDArray[np.float64]:
    """A model that ends in a softmax must not get a second one, which would flatten confidence."""
    scores = logits.astype(np.float64)
    ready = (scores.min(axis=1) >= 0) & (np.abs(scores.sum(axis=1) - 1) < 1e-5)
    scores[ready] = np.log(scores[ready] + np.finfo(np.float64).tiny)
    return scores


def _refuse_batch_dependence(changed: NDArray[np.bool_], images: Batch, title: str) -> None:
    _refuse_first(
        changed,
        images,
        f"{title} gives logits that depend on the other images in the batch",
        "Look for a batch norm in training mode or without running statistics, and for a mean or "
        "a softmax over the batch's axis.",
    )


def _refuse_first(bad: NDArray[np.bool_], images: "Images", fault: str, remedy: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise MisbehaviourError(fault, remedy, row, on_host(images[row]))


def _differ(first: Logits, second: Logits) -> NDArray[np.bool_]:
    """For each image. Probabilities near 0 and 1 would hide a change that their logits show."""
    one, other = (without_softmax(_finite(logits)) for logits in (first, second))
    allowed = _SAME_SHAPE_TOLERANCE * np.ptp(one, axis=1) + 1e-6 * np.abs(one).max(axis=1)
    return np.asarray(np.abs(one - other).max(axis=1) > allowed)


def _finite(logits: Logits) -> Logits:
    """An image that always gets NaN is for `require_finite` to report."""
    return np.nan_to_num(logits, nan=0, posinf=0, neginf=0)


def _unlike_a_photo(shape: tuple[int, ...]) -> Batch:
    """All red, no green, and noise for blue: it moves any mean, spread or extreme of a batch."""
    image = np.random.default_rng(0).integers(2, size=shape).astype(np.float32)
    image[0], image[1] = 1, 0
    return image
