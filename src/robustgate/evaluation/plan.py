"""From a suite to conditions. Names are checked here, against the noises that exist."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from robustgate.attacks import ATTACKS, TRANSFER, Attack
from robustgate.data.decoding import DECODERS
from robustgate.data.published import PUBLISHED
from robustgate.data.resizing import RESIZERS
from robustgate.data.sources import source_name
from robustgate.errors import RobustgateError, suggest
from robustgate.models.declarations import declare
from robustgate.noise import corruptions, perturbations
from robustgate.spec.conditions import CLEAN, Condition, Family, FamilyPlan
from robustgate.spec.suites import (
    STANDARD_CANVAS,
    AttackSection,
    CorruptionSection,
    DatasetSection,
    PerturbationSection,
    Section,
    SystemSection,
    load_suite,
)

Conditions = Iterator[Condition]


def plan_suite(name: str, only: Sequence[str] = ()) -> tuple[FamilyPlan, ...]:
    """The families of a built-in suite or a suite file, narrowed to `only` if that is given."""
    suite = load_suite(name)
    canvas = None if suite.canvas == STANDARD_CANVAS else suite.canvas
    plans = [FamilyPlan(family="clean", conditions=(CLEAN,))]

    def add(family: Family, section: Section, conditions: Conditions, **more: Any) -> None:
        photos = section.model_dump(include={"per_image", "complete", "images"})
        plans.append(FamilyPlan(family=family, conditions=tuple(conditions), **photos, **more))
        if not plans[-1].conditions:
            raise RobustgateError(f"{name}: {family} lists nothing. Add to it, or leave it out.")

    if suite.corruption:
        add("corruption", suite.corruption, _corruptions(suite.corruption, canvas, name))
    if suite.perturbation:
        add("perturbation", suite.perturbation, _perturbations(suite.perturbation, canvas, name))
    if suite.system:
        add("system", suite.system, _variants(suite.system, name))
    if suite.attack:
        add(
            "attack", suite.attack, _attacks(suite.attack, name), stand_ins=_stand_ins(suite.attack)
        )
    if suite.dataset:
        add("dataset", suite.dataset, _datasets(suite.dataset))
    return _narrow(plans, only, name) if only else tuple(plans)


def _corruptions(section: CorruptionSection, canvas: int | None, suite: str) -> Conditions:
    _check_names(section.names, corruptions.CORRUPTIONS, f"{suite}: corruption.names")
    _check_canvas(section.source, canvas, suite)
    for name in section.names:
        for severity in section.severities:
            yield Condition(
                name=f"corruption/{name}/{severity}",
                source=section.source,
                canvas=canvas,
                validation=name in corruptions.VALIDATION,
            )


def _perturbations(section: PerturbationSection, canvas: int | None, suite: str) -> Conditions:
    _check_names(section.names, perturbations.PERTURBATIONS, f"{suite}: perturbation.names")
    _check_canvas(section.source, canvas, suite)
    if section.source and source_name(section.source) != "imagenet_p":
        raise RobustgateError(f"{suite}: write perturbation.source as imagenet_p:FOLDER.")
    for name in section.names:
        yield Condition(
            name=f"perturbation/{name}",
            source=section.source,
            canvas=canvas,
            validation=name in perturbations.VALIDATION,
            independent_frames=name in perturbations.INDEPENDENT,
        )


def _variants(section: SystemSection, suite: str) -> Conditions:
    _check_names(section.decoders, DECODERS, f"{suite}: system.decoders")
    _check_names(section.resizers, RESIZERS, f"{suite}: system.resizers")
    yield from (Condition(name=f"system/decoder/{name}") for name in section.decoders)
    yield from (Condition(name=f"system/resize/{name}") for name in section.resizers)


def _attacks(section: AttackSection, suite: str) -> Conditions:
    _check_names(section.names, ATTACKS, f"{suite}: attack.names")
    attacks = {name: ATTACKS[name] for name in section.names}
    for name, attack in (attacks | ({"transfer": TRANSFER} if section.transfer else {})).items():
        for level, budget in section.budgets.items():
            if getattr(budget, attack.norm) is None:
                raise RobustgateError(
                    f"{suite}: attack.budgets.{level} has no {attack.norm}, which {name} needs. "
                    "Add it."
                )
    if section.worst_only:
        yield from _worst_cases(attacks, section, suite)
        return
    for name, attack in attacks.items():
        yield from _at_each_budget(name, attack, section)
    for name, surrogate in section.transfer.items():
        declared = declare(surrogate)
        if not declared.has_gradients:
            raise RobustgateError(
                f"{suite}: attack.transfer.{name} is an ONNX file, which has no gradients to "
                "craft with. Name a torch model, or give the file a twin."
            )
        origin = {"surrogate": surrogate, "surrogate_sha256": declared.sha256}
        yield from _at_each_budget(f"transfer_{name}", TRANSFER, section, **origin)


def _worst_cases(attacks: dict[str, Attack], section: AttackSection, suite: str) -> Conditions:
    if section.transfer or all(attack.black_box for attack in attacks.values()):
        raise RobustgateError(
            f"{suite}: attack.worst_only needs a white-box attack in attack.names, and no "
            "attack.transfer. Change those, or remove it."
        )
    members = [c for name in attacks for c in _at_each_budget(name, attacks[name], section)]
    for level in section.budgets:
        own = tuple(member for member in members if member.level == level)
        yield Condition(name=f"attack/worst/{level}", members=own)


def _stand_ins(section: AttackSection) -> tuple[Condition, ...]:
    """Square, for a model that cannot be given the suite's white-box attacks."""
    if not section.names or ("square_linf" in section.names and not section.worst_only):
        return ()
    return tuple(_at_each_budget("square_linf", ATTACKS["square_linf"], section))


def _at_each_budget(name: str, attack: Attack, section: AttackSection, **more: Any) -> Conditions:
    budgets = {level: getattr(budget, attack.norm) for level, budget in section.budgets.items()}
    ladder = sorted(set(budgets.values()) - {None})
    for level, budget in budgets.items():
        if budget is not None:
            yield Condition(
                name=f"attack/{name}/{level}",
                norm=attack.norm,
                budget=budget,
                smaller_budgets=tuple(ladder[: ladder.index(budget)]) if attack.nested else (),
                steps=getattr(section, attack.effort) if attack.effort else None,
                black_box=attack.black_box,
                **more,
            )


def _datasets(section: DatasetSection) -> Conditions:
    for name, source in section.sources.items():
        if name in PUBLISHED and source_name(source) is None:
            source = f"{name}:{source}"  # a copy of that set, which must be scored as that set is
        published = PUBLISHED.get(source_name(source) or "")
        outliers = published is not None and published.outliers
        yield Condition(name=f"dataset/{name}", source=source, outliers=outliers)


def _check_names(names: Sequence[str], known: Collection[str], place: str) -> None:
    for position, name in enumerate(names):
        if name not in known:
            raise RobustgateError(f"{place}[{position}] is '{name}'. {suggest(name, known)}")


def _check_canvas(source: str | None, canvas: int | None, suite: str) -> None:
    if source and canvas:
        raise RobustgateError(f"{suite}: released files have their own size. Remove canvas.")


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
