"""The models that a project compares, by role, and the metrics that it compares them on."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from robustgate.errors import RobustgateError
from robustgate.models.declarations import Declaration, declare
from robustgate.models.pins import require_independent
from robustgate.project.git import find_commit
from robustgate.project.project import Project
from robustgate.project.revision.checkout import open_revision
from robustgate.results.metrics import Metric, catalogue
from robustgate.spec.params import CHAMPION
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.cache.writing import is_intact, sign_folder
from robustgate.storage.files import digest, write_text
from robustgate.versions import export_version


def declare_models(
    project: Project, candidate: Declaration | None = None
) -> dict[str, Declaration]:
    """`candidate`, and `baseline` and `anchor` if there are any. A pull request brings its own."""
    params = project.params
    models = {"candidate": candidate or project.declare(params.model)}
    if params.baseline:
        models["baseline"] = declare_baseline(project, params.baseline)
    if project.policy.anchor:
        models["anchor"] = project.declare(project.policy.anchor)
    require_independent(models)
    checked_metrics(project, models)  # better refused now than after the evaluation
    for model in models.values():
        if params.runtime == "torch" and model.card.kind == "onnx":
            raise RobustgateError(
                f"{model.label or model.origin} is an ONNX file, which torch cannot score. Set "
                "runtime to onnx, or name the torch model's card."
            )
    return models


def checked_metrics(project: Project, models: Mapping[str, Declaration]) -> list[Metric]:
    """Those that the policy checks. A check that cannot be applied is an error."""
    has_gradients = models["candidate"].has_gradients
    metrics = catalogue([plan.for_model(has_gradients=has_gradients) for plan in project.plans])
    checks = project.policy.expand(metrics, project.policy_file, has_baseline="baseline" in models)
    return [metrics[name] for name, _ in checks]


def declare_baseline(project: Project, baseline: str) -> Declaration:
    if baseline == CHAMPION or baseline.startswith("models:"):
        from robustgate.registry.baseline import declare_version

        return declare_version(baseline, project.model_name, project.home, project.params_file)
    if baseline.startswith("git:"):
        return _declare_at(project.home, baseline.removeprefix("git:"))
    return project.declare(baseline)


def _declare_at(root: Path, ref: str) -> Declaration:
    """The model that a commit declares, kept whole in the cache, since its checkout is not kept."""
    from robustgate.models.bundle import CARD, write_bundle

    folder = cache_entry("revisions", digest(find_commit(root, ref), str(root), export_version()))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):  # another run may want the same one
        if not is_intact(folder):
            shutil.rmtree(folder, ignore_errors=True)
            with open_revision(root, ref) as revision, revision.named_in_errors():
                base = Project(revision.root, revision)
                model = base.load_model(base.declare(base.params.model))
                write_bundle(model, folder)
            write_text(folder / "title.txt", model.info.title)
            sign_folder(folder)
    title = (folder / "title.txt").read_text(encoding="utf-8")
    return declare(str(folder / CARD)).model_copy(update={"label": f"{title} at git:{ref}"})
