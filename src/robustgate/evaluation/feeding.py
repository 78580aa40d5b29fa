"""From a stream of crops to their logits, in the way that keeps each device busy."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice

from robustgate.evaluation.workers import prefetch
from robustgate.models.batching import Batcher
from robustgate.models.predictor import Predictor
from robustgate.models.preprocess import to_batch
from robustgate.spec.arrays import Logits, Pixels
from robustgate.spec.params import Device


def on_the_host(
    predictor: Predictor, crops: Iterator[Pixels], batcher: Batcher
) -> Iterator[Logits]:
    for batch in _batches(crops, batcher):
        yield from batcher.map(lambda part: predictor.logits(to_batch(part)), batch)


def on_the_device(
    predictor: Predictor, crops: Iterator[Pixels], batcher: Batcher
) -> Iterator[Logits]:
    """A thread copies the next batches over while the model runs on this one."""
    from robustgate.models.transfer import to_images, upload

    send = partial(upload, device=predictor.device)
    with closing(prefetch(send, _batches(crops, batcher), workers=1)) as sent:
        for pixels in sent:
            yield from batcher.map(lambda part: predictor.logits(to_images(part)), pixels)


def _batches(crops: Iterator[Pixels], batcher: Batcher) -> Iterator[list[Pixels]]:
    while batch := list(islice(crops, batcher.size)):
        yield batch


FEEDS: dict[Device, Callable[[Predictor, Iterator[Pixels], Batcher], Iterator[Logits]]] = {
    "cpu": on_the_host,
    "cuda": on_the_device,
}
