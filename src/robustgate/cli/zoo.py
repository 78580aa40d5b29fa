"""`robustgate zoo` and `robustgate describe`: models' families and sizes."""

import json

from robustgate.errors import RobustgateError
from robustgate.models.declarations import declare
from robustgate.reports.scatter import magnitude
from robustgate.spec import zoo
from robustgate.spec.cards import About


def list_zoo(text: str = "") -> str:
    rows = [("Name", "Family", "Parameters", "FLOPs", "Training")]
    for name in zoo.names():
        about = zoo.card(name).about or About()
        if text.casefold() in f"{name} {about.family}".casefold():
            counts = magnitude(about.parameters), magnitude(about.flops)
            rows.append((f"zoo:{name}", about.family or "", *counts, about.training or ""))
    if len(rows) == 1:
        raise RobustgateError(
            f"Nothing in the zoo matches '{text}'. Leave it out to list them all."
        )
    names, families = (max(len(row[column]) for row in rows) for column in (0, 1))
    line = f"{{:{names}}}  {{:{families}}}  {{:>10}}  {{:>7}}  {{}}"
    return "\n".join(line.format(*row).rstrip() for row in rows)


def describe(model: str) -> str:
    from robustgate.models.checkpoints import untrained_checkpoint
    from robustgate.models.flops import count_untrained

    declared = declare(model)
    checkpoint = untrained_checkpoint(declared.twin or declared)
    checkpoint = checkpoint.model_copy(update={"about": zoo.about(checkpoint)})
    about = count_untrained(checkpoint, declared.root)
    return f"about: {json.dumps(about.model_dump(exclude_none=True))}"
