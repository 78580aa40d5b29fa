"""ImageNet-S: the photo read by another decoder, or resized by another library or method."""

from collections.abc import Iterator

from robustgate.data.decoding import DECODERS, UnreadableImageError, as_stored, has_one_decoder
from robustgate.data.resizing import RESIZERS
from robustgate.families import Family, ImageFile, SuiteContext, as_in_robustart
from robustgate.models.preprocess import clean_input, model_crop
from robustgate.spec.arrays import Pixels
from robustgate.spec.cards import Preprocess
from robustgate.spec.conditions import Condition
from robustgate.spec.suites import Names, RotatedSection


class SystemSection(RotatedSection):
    decoders: Names = ()
    resizers: Names = ()


def _conditions(section: SystemSection, suite: SuiteContext) -> Iterator[Condition]:
    suite.require_known(section.decoders, DECODERS, "system.decoders")
    suite.require_known(section.resizers, RESIZERS, "system.resizers")
    yield from (Condition(name=f"system/decoder/{name}") for name in section.decoders)
    yield from (Condition(name=f"system/resize/{name}") for name in section.resizers)


def _make(image: ImageFile, condition: Condition) -> list[Pixels]:
    # Counting every HEIC photo as wrong would leave the worst case at 0 for any model.
    if condition.kind == "resize" or condition.level == "pillow" or has_one_decoder(image.content):
        return [as_stored(image.pixels, image.content) if condition.protocol else image.pixels]
    try:
        return [DECODERS[condition.level](image.content, image.background)]
    except UnreadableImageError:  # the row then has no prediction, and counts as wrong
        return []


def _fit(pixels: Pixels, condition: Condition, preprocess: Preprocess) -> Pixels:
    if condition.protocol:
        preprocess = as_in_robustart(preprocess, "squash")
    if condition.kind == "resize":
        return model_crop(pixels, preprocess, RESIZERS[condition.level])
    return clean_input(pixels, preprocess)


FAMILY = Family(SystemSection, _conditions, _make, _fit)
