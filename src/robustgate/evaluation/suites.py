"""From a suite's file to the conditions of each family."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, create_model

from robustgate.errors import RobustgateError, suggest
from robustgate.families import SuiteContext, families
from robustgate.models.declarations import Declaration, declare
from robustgate.models.isolation.relocation import Relocation
from robustgate.noise.canvas import STANDARD_CANVAS
from robustgate.spec.conditions import CLEAN, Condition, FamilyPlan, Protocol
from robustgate.spec.config import as_path, load_yaml
from robustgate.spec.numbers import Whole
from robustgate.spec.records import Document
from robustgate.spec.suites import BUILT_IN, RotatedSection


class Suite(Document):
    """A suite also has a key for each family's section. A family that is left out does not run."""

    canvas: Annotated[Whole, Field(ge=16, le=STANDARD_CANVAS)] = STANDARD_CANVAS
    protocol: Protocol | None = None

    def section(self, family: str) -> Any:
        return getattr(self, family, None)


def load_suite(suite: str, root: Path = Path()) -> Suite:
    """A built-in suite by its name, or a suite file by its path from `root`."""
    path = BUILT_IN.get(suite) or root / as_path(suite)
    if re.fullmatch(r"\w+", suite) and not path.is_file():
        raise RobustgateError(
            f"There is no suite named '{suite}'. {suggest(suite, BUILT_IN)} "
            "The path of a suite file works too."
        )
    return load_yaml(path, suite_record(), "suite")


def plan_suite(
    name: str,
    only: Sequence[str] = (),
    root: Path = Path(),
    declare_card: Callable[[str], Declaration] | None = None,
    relocate: Relocation | None = None,
) -> tuple[FamilyPlan, ...]:
    """The families of a suite, narrowed to the conditions that match `only` if that is given."""
    suite = load_suite(name, root)
    canvas = None if suite.canvas == STANDARD_CANVAS else suite.canvas
    folder = Path() if name in BUILT_IN else as_path(name).parent
    declare_card = declare_card or partial(declare, root=root)
    context = SuiteContext(name, declare_card, canvas, folder, root, relocate, suite.protocol)
    plans = []
    for key, family in families().items():
        section = suite.section(key)
        if family.section and not section:
            continue
        conditions = _under(suite.protocol, family.conditions(section, context))
        if not conditions:
            raise RobustgateError(f"{name}: {key} lists nothing. Add to it, or leave it out.")
        photos = section.model_dump(include=set(RotatedSection.model_fields)) if section else {}
        stand_ins = _under(suite.protocol, family.stand_ins(section))
        plans.append(FamilyPlan(family=key, conditions=conditions, stand_ins=stand_ins, **photos))
    return _narrow(plans, only, name) if only else tuple(plans)


def _under(protocol: Protocol | None, conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    """RobustART attacks at each budget afresh."""
    if protocol is None:
        return tuple(conditions)
    changes = {"protocol": protocol, "smaller_budgets": ()}
    return tuple(
        c.model_copy(update=changes | {"members": _under(protocol, c.members)}) for c in conditions
    )


@cache
def suite_record() -> type[Suite]:
    sections: dict[str, Any] = {
        name: (Annotated[family.section | None, BeforeValidator(_not_left_blank)], None)
        for name, family in families().items()
        if family.section
    }
    return create_model("Suite", __base__=Suite, **sections)


def _not_left_blank(section: object) -> object:
    if section is None:
        raise ValueError("is empty. Say what to measure, or remove the line.")
    return section


def _narrow(plans: list[FamilyPlan], only: Sequence[str], suite: str) -> tuple[FamilyPlan, ...]:
    names = [condition.name for plan in plans for condition in plan.conditions]
    for pattern in only:
        if not any(fnmatchcase(name, pattern) for name in names):
            groups = [f"{name.rsplit('/', cut)[0]}/*" for name in names[1:] for cut in (2, 1)]
            hint = suggest(pattern, names if pattern.count("/") == 2 or not groups else groups)
            raise RobustgateError(f"No condition of the suite {suite} matches '{pattern}'. {hint}")

    def kept(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
        patterns = (CLEAN.name, *only)
        return tuple(c for c in conditions if any(fnmatchcase(c.name, p) for p in patterns))

    narrowed = (
        p.model_copy(update={"conditions": kept(p.conditions), "stand_ins": kept(p.stand_ins)})
        for p in plans
    )
    return tuple(plan for plan in narrowed if plan.conditions)
