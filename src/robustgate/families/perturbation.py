"""ImageNet-P: a sequence of slowly changing frames, made here or read from the released videos."""

from collections.abc import Iterator
from functools import partial

from robustgate.data.decoding import decode_video
from robustgate.data.sources import source_name
from robustgate.errors import RobustgateError
from robustgate.families import Family, ImageFile, SuiteContext, resize_only
from robustgate.noise.canvas import STANDARD_CANVAS
from robustgate.noise.corruptions.filters import box_resize
from robustgate.noise.perturbations import INDEPENDENT, PARTS, PERTURBATIONS, VALIDATION, perturb
from robustgate.spec.arrays import Pixels
from robustgate.spec.conditions import Condition
from robustgate.spec.suites import Names, RotatedSection
from robustgate.spec.urls import SourceText

_USUAL_STEPS, _MOST_STEPS = 30, 40  # from one frame to the next


class PerturbationSection(RotatedSection):
    names: Names
    source: SourceText | None = None


def _conditions(section: PerturbationSection, suite: SuiteContext) -> Iterator[Condition]:
    suite.require_known(section.names, PERTURBATIONS, "perturbation.names")
    if section.source:
        suite.require_standard_canvas()
        if source_name(section.source) != "imagenet_p":
            raise RobustgateError(f"{suite.name}: write perturbation.source as imagenet_p:FOLDER.")
    for name in section.names:
        yield Condition(
            name=f"perturbation/{name}",
            source=section.source,
            canvas=suite.canvas,
            validation=name in VALIDATION and not suite.protocol,  # its mean has them all
            independent_frames=name in INDEPENDENT,
        )


def _is_part(condition: Condition) -> bool:
    return condition.name.count("/") == 2


def _frames(steps: int, condition: Condition) -> int:
    return 1 + steps // (PARTS if _is_part(condition) else 1)


def _make(image: ImageFile, condition: Condition) -> list[Pixels]:
    if condition.source:
        return decode_video(image.content)
    part = int(condition.level) if _is_part(condition) else None
    if condition.independent_frames:
        return perturb(image.scene(condition.canvas), condition.kind, image.seed, part)
    # The others have lengths in pixels, so they are made at the standard size and shrunk.
    frames = perturb(image.scene(), condition.kind, image.seed, part)
    return [box_resize(frame, condition.canvas or STANDARD_CANVAS) for frame in frames]


FAMILY = Family(
    PerturbationSection,
    _conditions,
    _make,
    resize_only,
    passes=partial(_frames, _USUAL_STEPS),
    most_passes=partial(_frames, _MOST_STEPS),
    parts=PARTS,
    code=("noise/corruptions", "noise/perturbations.py"),
)
