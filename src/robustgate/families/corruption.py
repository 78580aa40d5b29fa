"""ImageNet-C: a corruption at a severity, made here or read from the released files."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator, Field

from robustgate.families import Family, ImageFile, SuiteContext, as_in_robustart, resize_only
from robustgate.models.preprocess import clean_input
from robustgate.noise.corruptions import CORRUPTIONS, VALIDATION, as_released, corrupt_canvas
from robustgate.spec.arrays import Pixels
from robustgate.spec.cards import Preprocess
from robustgate.spec.conditions import Condition
from robustgate.spec.numbers import Whole
from robustgate.spec.suites import Names, RotatedSection, distinct
from robustgate.spec.urls import SourceText

Severity = Annotated[Whole, Field(ge=1, le=5)]


class CorruptionSection(RotatedSection):
    names: Names
    severities: Annotated[tuple[Severity, ...], AfterValidator(distinct)] = (1, 2, 3, 4, 5)
    source: SourceText | None = None


def _conditions(section: CorruptionSection, suite: SuiteContext) -> Iterator[Condition]:
    suite.require_known(section.names, CORRUPTIONS, "corruption.names")
    if section.source:
        suite.require_standard_canvas()
    for name in section.names:
        for severity in section.severities:
            yield Condition(
                name=f"corruption/{name}/{severity}",
                source=section.source,
                canvas=suite.canvas,
                validation=name in VALIDATION,
            )


def _make(image: ImageFile, condition: Condition) -> list[Pixels]:
    if condition.source:
        return [image.pixels]
    scene = image.scene(condition.canvas)
    return [as_released(corrupt_canvas(scene, condition.kind, int(condition.level), image.seed))]


def _fit(canvas: Pixels, condition: Condition, preprocess: Preprocess) -> Pixels:
    if condition.protocol:  # it treats ImageNet-C's files as photos, and so crops them again
        return clean_input(canvas, as_in_robustart(preprocess, "center"))
    return resize_only(canvas, condition, preprocess)


FAMILY = Family(CorruptionSection, _conditions, _make, _fit, code=("noise/corruptions",))
