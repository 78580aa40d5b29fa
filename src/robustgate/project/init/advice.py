"""What a project's CI needs, which its files cannot show."""

from collections.abc import Iterator
from pathlib import Path

from robustgate.project.project import Project
from robustgate.registry.addresses import URI_VARIABLE, find_store
from robustgate.spec.params import CHAMPION, SHIPPED


def advice_for_ci(project: Project) -> Iterator[str]:
    params = project.written_params
    stored = [
        f"`{key}: {name}`"
        for key, name in (("baseline", params.baseline), ("anchor", project.policy.named_anchor))
        if name and (name == CHAMPION or name.startswith("models:"))
    ]
    if stored and isinstance(find_store(project.home), Path):
        yield (
            f"CI cannot find {' or '.join(stored)} in this machine's MLflow store. Give its jobs "
            f"an MLflow server in {URI_VARIABLE}, and make a first champion there. Or use "
            f"`baseline: {SHIPPED}` and `anchor: git:COMMIT`, which need only git."
        )
