"""`explanation.json`: what a regression was caused by, and how it was repaired."""

from typing import Literal

from robustgate.gates.verdict import Verdict
from robustgate.spec.records import Document, Record

Cause = Literal["preprocessing", "weights", "quantisation", "graph"]


class ComparedModel(Record):
    title: str
    fingerprint: str
    card_sha256: str


class Loss(Record):
    """Two models' scores under some conditions, with 95% bounds on how much the candidate loses."""

    name: str
    baseline: float
    candidate: float
    lower: float
    upper: float
    images: int  # a group of photos counts once

    @property
    def lost(self) -> float:
        return self.baseline - self.candidate


class Share(Record):
    """A fraction of the loss, with its 95% bounds. Above 1, a hybrid beats the baseline."""

    name: str
    recovered: float
    lower: float
    upper: float


class Part(Share):
    """Its `name` is a key of the card, a torch module, or an ONNX node or tensor."""

    cause: Cause
    members: tuple[str, ...]  # the keys, modules or nodes that it stands for
    detail: str  # how it differs from the baseline's


class Range(Record):
    """The values that a quantised activation can hold, and those that it should have held."""

    tensor: str
    low: float
    high: float
    clipped: float  # the share of its values that are outside, under the conditions that regressed
    levels: int  # how many steps of the range a typical channel's values span there
    clean_levels: int
    fault: Literal["clips", "too coarse"]


class ClassLoss(Record):
    name: str
    answers: int
    baseline: float
    candidate: float


class Confusion(Record):
    """Answers that the baseline got right and the candidate gave to another class."""

    label: str
    prediction: str
    answers: int


class Attempt(Record):
    """A repair that was tried, as measured on the search photos."""

    change: str
    recovered: float
    size: float  # of its ONNX file, as a multiple of the candidate's


class Repair(Record):
    card: str
    change: str
    size: float  # of its ONNX file, as a multiple of the candidate's
    share: Share  # on the held-out photos
    attempts: tuple[Attempt, ...]
    verdict: Verdict | None  # on the held-out photos; None if the budget left nothing for it


class Explanation(Document):
    """What `explain` found. Every figure is from the held-out photos, unless it says otherwise.

    Attributes:
        cause: `preprocessing`, `weights`, `quantisation` or `graph`, whichever has the largest
            share of the loss; or `none` if no loss was shown.
        parts: the keys, modules or nodes that were found, largest share first. Each has a `name`,
            the share that it `recovered`, and that share's `lower` and `upper` bound. It is empty
            if the loss is `spread`, or if the models cannot be mixed.
        causes: the same for each cause.
        together: the share that all the parts recover at once.
        spread: whether the search found the loss, or some of it, all over the network.
        unmixable: why the two networks could not be mixed, if they could not.
        loss: both models' scores under the `conditions` that were explained.
        by_condition: the same for each of them, and for clean photos.
        scanned: each kind of condition that those were chosen from, on the search photos.
        ranges: the quantised activations that clip or are too coarse, on the search photos.
        repair: the card that `repair=True` wrote, with its `share` and its `verdict`.
        passes: the forward passes that it took, whether or not they came from the cache.

    Example:
        >>> explanation = explain("int8.yaml", "float.yaml", "photos")
        >>> explanation.cause, [part.name for part in explanation.parts]
    """

    cause: Cause | Literal["none"]
    parts: tuple[Part, ...] = ()
    causes: tuple[Share, ...] = ()
    together: Share | None = None
    spread: bool = False
    unmixable: str | None = None
    candidate: ComparedModel
    baseline: ComparedModel
    data: str
    search_images: int
    held_out_images: int
    score: str  # what the figures of a `Loss` are, such as top-1 accuracy
    conditions: tuple[str, ...]
    loss: Loss
    by_condition: tuple[Loss, ...]
    scanned: tuple[Loss, ...] = ()
    classes: tuple[ClassLoss, ...] = ()
    confusions: tuple[Confusion, ...] = ()
    ranges: tuple[Range, ...] = ()
    repair: Repair | None = None
    notes: tuple[str, ...] = ()
    hybrids: int = 0
    passes: int = 0
    budget: int | None = None
