"""From a suite to conditions, and from conditions and photos to shards."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from robustgate.data.decoding import DECODERS
from robustgate.data.manifest import Photo
from robustgate.errors import RobustgateError, suggest
from robustgate.files import digest
from robustgate.noise.attacks import ITERATIVE
from robustgate.noise.corruptions import CORRUPTIONS
from robustgate.noise.system import RESIZERS
from robustgate.spec.conditions import CLEAN, Condition, Family, FamilyPlan
from robustgate.spec.suites import AttackSection, CorruptionSection, SystemSection, load_suite

# Shards are cut at multiples of this, so a larger run finds a smaller one's whole shards cached.
SHARD_IMAGES = 50


@dataclass(frozen=True)
class Task:
    photo: Photo
    label: int
    conditions: tuple[Condition, ...]


@dataclass(frozen=True)
class Shard:
    """One family's work on one block of photos: the unit that is run and cached."""

    family: Family
    block: int
    tasks: tuple[Task, ...]

    @property
    def rows(self) -> int:
        return sum(len(task.conditions) for task in self.tasks)


def plan_suite(name: str, only: Sequence[str] = ()) -> tuple[FamilyPlan, ...]:
    """The families of a built-in suite or a suite file, narrowed to `only` if that is given."""
    suite = load_suite(name)
    plans = [FamilyPlan(family="clean", conditions=(CLEAN,))]
    if suite.corruption:
        plans.append(_plan_corruption(suite.corruption, name))
    if suite.system:
        plans.append(_plan_system(suite.system, name))
    if suite.attack:
        plans.append(_plan_attack(suite.attack, name))
    return _narrow(plans, only, name) if only else tuple(plans)


def _plan_corruption(section: CorruptionSection, suite: str) -> FamilyPlan:
    _check_names(section.names, CORRUPTIONS, f"{suite}: corruption.names")
    conditions = tuple(
        Condition(name=f"corruption/{name}/{severity}")
        for name in section.names
        for severity in section.severities
    )
    return FamilyPlan(
        family="corruption",
        conditions=conditions,
        per_image=section.per_image,
        images=section.images,
    )


def _plan_system(section: SystemSection, suite: str) -> FamilyPlan:
    _check_names(section.decoders, DECODERS, f"{suite}: system.decoders")
    _check_names(section.resizers, RESIZERS, f"{suite}: system.resizers")
    names = [f"system/decoder/{name}" for name in section.decoders]
    names += [f"system/resize/{name}" for name in section.resizers]
    if not names:
        raise RobustgateError(f"{suite}: system lists nothing. Add decoders or resizers.")
    return FamilyPlan(
        family="system",
        conditions=tuple(Condition(name=name) for name in names),
        per_image=section.per_image,
        images=section.images,
    )


def _plan_attack(section: AttackSection, suite: str) -> FamilyPlan:
    _check_names(section.names, ITERATIVE, f"{suite}: attack.names")
    ladder = sorted({budget.linf for budget in section.budgets.values()})
    conditions = tuple(
        Condition(
            name=f"attack/{name}/{level}",
            budget=budget.linf,
            steps=section.steps if ITERATIVE[name] else None,
            smaller_budgets=tuple(ladder[: ladder.index(budget.linf)]) if ITERATIVE[name] else (),
        )
        for name in section.names
        for level, budget in section.budgets.items()
    )
    return FamilyPlan(family="attack", conditions=conditions, images=section.images)


def _check_names(names: Sequence[str], known: Collection[str], place: str) -> None:
    for position, name in enumerate(names):
        if name not in known:
            raise RobustgateError(f"{place}[{position}] is '{name}'. {suggest(name, known)}")


def _narrow(plans: list[FamilyPlan], only: Sequence[str], suite: str) -> tuple[FamilyPlan, ...]:
    names = [condition.name for plan in plans for condition in plan.conditions]
    kept = {CLEAN.name}
    for pattern in only:
        if not (matches := {name for name in names if fnmatchcase(name, pattern)}):
            groups = [f"{name.rsplit('/', cut)[0]}/*" for name in names[1:] for cut in (2, 1)]
            hint = suggest(pattern, names if pattern.count("/") == 2 or not groups else groups)
            raise RobustgateError(f"No condition of the suite {suite} matches '{pattern}'. {hint}")
        kept |= matches
    narrowed = (
        plan.model_copy(update={"conditions": tuple(c for c in plan.conditions if c.name in kept)})
        for plan in plans
    )
    return tuple(plan for plan in narrowed if plan.conditions)


def cut_shards(
    plan: FamilyPlan, photos: Sequence[Photo], labels: dict[str, int], seed: int
) -> Iterator[Shard]:
    tasks = [
        Task(photo, labels[photo.label], conditions_for(plan, position, seed))
        for position, photo in enumerate(photos[: plan.images])
    ]
    for block, start in enumerate(range(0, len(tasks), SHARD_IMAGES)):
        yield Shard(plan.family, block, tuple(tasks[start : start + SHARD_IMAGES]))


def conditions_for(plan: FamilyPlan, position: int, seed: int) -> tuple[Condition, ...]:
    """The conditions that the photo at `position` gets.

    With rotation, photos take their turns from a seeded shuffle of the conditions. So every photo
    is equally likely to get each one, and no condition is ever more than one use behind another.
    The shuffle changes each time the turns come out even. Classes recur at fixed intervals in the
    order of the photos, so a single shuffle could tie a condition to a class.
    """
    count = len(plan.conditions)
    if plan.per_image is None or plan.per_image >= count:
        return plan.conditions
    photos_per_round = count // math.gcd(count, plan.per_image)
    order = _shuffled(count, seed, plan.family, position // photos_per_round)
    turns = range(position * plan.per_image, (position + 1) * plan.per_image)
    return tuple(plan.conditions[index] for index in sorted(order[turn % count] for turn in turns))


@lru_cache
def _shuffled(count: int, seed: int, family: str, round_: int) -> list[int]:
    return sorted(range(count), key=lambda index: digest(seed, family, round_, index))
