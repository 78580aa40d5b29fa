"""Adversarial attacks at each budget. `robustgate.attacks` crafts them from the clean input."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from robustgate.attacks import ATTACKS, TRANSFER, Attack, most_passes, rough_cost
from robustgate.errors import RobustgateError
from robustgate.families import Family, SuiteContext
from robustgate.models.model import built_sha256
from robustgate.spec.conditions import Condition
from robustgate.spec.numbers import LinfBudget, Number
from robustgate.spec.records import Record
from robustgate.spec.suites import Count, Names, Section, Segment


class Budget(Record):
    linf: LinfBudget | None = None
    l2: Number | None = None
    l1: Number | None = None
    names: Names = ()  # the only attacks that get this budget

    def is_for(self, attack: str) -> bool:
        return not self.names or attack in self.names


class AttackSection(Section):
    names: Names = ()
    transfer: dict[Segment, str] = Field(default_factory=dict)  # a name, and its surrogate's card
    budgets: Annotated[dict[Segment, Budget], Field(min_length=1)]
    steps: Annotated[Count, Field(le=10_000)] = 20
    queries: Annotated[Count, Field(le=100_000)] = 5000
    worst_only: bool = False


def _conditions(section: AttackSection, suite: SuiteContext) -> Iterator[Condition]:
    suite.require_known(section.names, ATTACKS, "attack.names")
    for level, budget in section.budgets.items():
        suite.require_known(budget.names, ATTACKS, f"attack.budgets.{level}.names")
    attacks = {name: ATTACKS[name] for name in section.names}
    for name, attack in (attacks | ({"transfer": TRANSFER} if section.transfer else {})).items():
        for level, budget in section.budgets.items():
            if budget.is_for(name) and getattr(budget, attack.norm) is None:
                raise RobustgateError(
                    f"{suite.name}: attack.budgets.{level} has no {attack.norm}, which {name} "
                    "needs. Add it."
                )
    if section.worst_only:
        yield from _worst_cases(attacks, section, suite.name)
        return
    for name, attack in attacks.items():
        yield from _at_each_budget(name, attack, section)
    for name, surrogate in section.transfer.items():
        declared = suite.declare(surrogate)
        if not declared.has_gradients:
            raise RobustgateError(
                f"{suite.name}: attack.transfer.{name} is an ONNX file, which has no gradients to "
                "craft with. Name a torch model, or give the file a twin."
            )
        origin = {"surrogate": surrogate, "surrogate_sha256": built_sha256(declared)}
        yield from _at_each_budget(f"transfer_{name}", TRANSFER, section, **origin)


def _worst_cases(
    attacks: dict[str, Attack], section: AttackSection, suite: str
) -> Iterator[Condition]:
    if section.transfer or all(attack.black_box for attack in attacks.values()):
        raise RobustgateError(
            f"{suite}: attack.worst_only needs a white-box attack in attack.names, and no "
            "attack.transfer. Change those, or remove it."
        )
    members = [c for name in attacks for c in _at_each_budget(name, attacks[name], section)]
    for level in section.budgets:
        if own := tuple(member for member in members if member.level == level):
            yield Condition(name=f"attack/worst/{level}", members=own)


def _stand_ins(section: AttackSection) -> tuple[Condition, ...]:
    """Square, for a model that cannot be given the suite's white-box attacks."""
    if not section.names or ("square_linf" in section.names and not section.worst_only):
        return ()
    return tuple(_at_each_budget("square_linf", ATTACKS["square_linf"], section))


def _at_each_budget(
    name: str, attack: Attack, section: AttackSection, **more: Any
) -> Iterator[Condition]:
    own = {level: budget for level, budget in section.budgets.items() if budget.is_for(name)}
    budgets = {level: getattr(budget, attack.norm) for level, budget in own.items()}
    rising = sorted(set(budgets.values()) - {None})
    for level, budget in budgets.items():
        if budget is not None:
            smaller = tuple(other for other in rising if other < budget)
            yield Condition(
                name=f"attack/{name}/{level}",
                norm=attack.norm,
                budget=budget,
                smaller_budgets=() if attack.search == "one_step" else smaller,
                steps=getattr(section, attack.effort) if attack.effort else None,
                black_box=attack.black_box,
                **more,
            )


FAMILY = Family(
    AttackSection,
    _conditions,
    stand_ins=_stand_ins,
    passes=rough_cost,
    most_passes=most_passes,
    code=("attacks",),
)
