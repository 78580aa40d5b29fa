"""Other data sets, such as ImageNet-A and -O: photos of their own, shown as they are."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from robustgate.data.published import PUBLISHED
from robustgate.data.sources import source_name
from robustgate.families import Family, SuiteContext
from robustgate.spec.conditions import Condition
from robustgate.spec.suites import Section, Segment
from robustgate.spec.urls import SourceText


class DatasetSection(Section):
    sources: Annotated[dict[Segment, SourceText], Field(min_length=1)]


def _conditions(section: DatasetSection, suite: SuiteContext) -> Iterator[Condition]:
    for name, source in section.sources.items():
        if name in PUBLISHED and source_name(source) is None:
            source = f"{name}:{source}"  # a copy of that set, which must be scored as that set is
        published = PUBLISHED.get(source_name(source) or "")
        outliers = published is not None and published.outliers
        yield Condition(name=f"dataset/{name}", source=source, outliers=outliers)


FAMILY = Family(DatasetSection, _conditions)
