"""Where results do not mean what the same names mean in the literature."""

import re
from collections.abc import Iterator

from robustgate.errors import listing
from robustgate.results.provenance import Provenance
from robustgate.spec.conditions import Condition
from robustgate.spec.imagenet import PUBLISHED_CLASSES

_STANDARD_BUDGETS: dict[str, dict[str, float]] = {
    "linf": {"small": 0.5 / 255, "medium": 2 / 255, "large": 8 / 255},
    "l2": {"small": 0.5, "medium": 2, "large": 8},
    "l1": {"small": 100, "medium": 400, "large": 1600},
}


def departures(provenance: Provenance) -> Iterator[str]:
    model = provenance.model
    conditions = [member for c in provenance.conditions for member in c.members or (c,)]
    if provenance.protocol:
        yield (
            "These follow RobustART's protocol, so they cannot be compared with results of the "
            "other built-in suites."
        )
    if provenance.precision != "float32":
        yield (
            f"Non-standard: {model.title} was scored in {provenance.precision}, which rounds "
            "differently from the file that ships and can flip close predictions."
        )
    for canvas in sorted({c.canvas for c in conditions if c.canvas}):
        yield (
            f"Non-standard: noise was made on a canvas of {canvas} pixels, not 224, so it is not "
            "comparable with ImageNet-C or -P, and there is no mCE."
        )
    for family in ("corruption", "perturbation"):
        if files := provenance.sets.get(family):
            yield f"The {family}s are released files, from {files.source}, not generated ones."
    for name, files in provenance.sets.items():
        if files.classes not in (None, PUBLISHED_CLASSES):
            yield (
                f"Non-standard: {name} has {files.classes} classes here, and the published set "
                f"has {PUBLISHED_CLASSES}. Logits were restricted to those {files.classes}."
            )
    if len(model.classes) < 4 and any("autoattack" in c.name for c in conditions):
        yield (
            f"With {len(model.classes)} classes, AutoAttack ran a reduced ensemble: APGD-CE, "
            "FAB-T and Square. APGD-T needs four."
        )
    if len(model.classes) < 5 and any(c.family == "perturbation" for c in conditions):
        yield (
            f"With {len(model.classes)} classes, top5_distance ranks only those, "
            "and clean/top5 is always 100%."
        )
    if re.fullmatch("imagenet_[aor]([:#].*)?", provenance.data.source):
        yield (
            "Non-standard: as the data, this set is scored over all the model's classes. "
            "List it under a suite's dataset.sources to get its published score."
        )
    attacks = [condition for condition in conditions if condition.family == "attack"]
    if changes := sorted({change for attack in attacks for change in _changes(attack)}):
        yield f"Non-standard attack settings: {listing(changes)}."
    if model.twin and any(not (c.black_box or c.surrogate) for c in attacks):
        yield (
            f"White-box attacks on {model.title} took their gradients from its twin, "
            f"{model.twin.title}, and counted only where the file itself was fooled."
        )
    if not model.has_gradients and any(plan.family == "attack" for plan in provenance.families):
        yield (
            f"{model.title} is a bare ONNX file with no gradients, so white-box attacks and "
            "worst cases are not measured. Weaker black-box attacks ran: "
            f"{listing(sorted({attack.kind for attack in attacks})) or 'none'}."
        )


def _changes(attack: Condition) -> Iterator[str]:
    unit, standard = ("queries", 5000) if attack.black_box else ("steps", 20)
    if attack.steps not in (None, standard):
        yield f"{attack.kind} has {attack.steps} {unit}, not {standard}"
    if attack.budget != _STANDARD_BUDGETS.get(attack.norm or "", {}).get(
        attack.level, attack.budget
    ):
        yield f"the {attack.level} {attack.norm} budget is {attack.budget:.3g}"
