"""The user's own noises: functions of a photo, a severity and a random generator."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from robustgate.families import Family, ImageFile, SuiteContext
from robustgate.models.isolation.custom_noises import find_function
from robustgate.noise.seeding import generator
from robustgate.spec.arrays import Pixels
from robustgate.spec.conditions import Condition
from robustgate.spec.numbers import Whole
from robustgate.spec.records import Record
from robustgate.spec.suites import RotatedSection, distinct


def _function(source: str) -> str:
    if not re.fullmatch(r"python:\w+(\.\w+)*:\w+", source):
        raise ValueError(f"is '{source}'. Write python:MODULE:FUNCTION.")
    return source


class Noise(Record):
    function: Annotated[str, AfterValidator(_function)]
    severities: Annotated[tuple[Annotated[Whole, Field(ge=0)], ...], AfterValidator(distinct)] = (
        1,
    )


class CustomSection(RotatedSection):
    """Each key besides those of every section is a noise's name."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Noise] = Field(init=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for name in values if isinstance(values, dict) else ():
            if not re.fullmatch(r"[\w-]+", str(name)):
                raise ValueError(f"has a noise called '{name}'. Use letters, digits, '-' and '_'.")
        return values


def _conditions(section: CustomSection, suite: SuiteContext) -> Iterator[Condition]:
    for name, noise in section.__pydantic_extra__.items():
        place = suite.folder, suite.root, suite.relocate
        function = find_function(name, noise.function, noise.severities, *place)
        for severity in noise.severities:
            yield Condition(name=f"custom/{name}/{severity}", function=function)


def _make(image: ImageFile, condition: Condition) -> list[Pixels]:
    rng = generator(image.seed, image.pixels_hash, condition.name)
    return [image.noises[condition.kind](image.pixels, int(condition.level), rng)]


FAMILY = Family(CustomSection, _conditions, _make)
