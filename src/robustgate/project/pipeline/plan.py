"""`outputs/plan/`: what the project asks for now, as files that DVC can watch.

DVC cannot know which files a card, a suite or a factory reads, or see robustgate's own code. So the
first stage writes down what they come to, and the later ones run again when that changes.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from robustgate.errors import RobustgateError
from robustgate.evaluation.executors import choose_device
from robustgate.families import family_version
from robustgate.models.declarations import Declaration
from robustgate.models.model import load_model
from robustgate.models.pins import require_fixed_addresses
from robustgate.project.baselines import is_first_release
from robustgate.project.comparison import declare_models
from robustgate.project.dvc_status import model_files, require_up_to_date
from robustgate.project.measuring import terms_sha256
from robustgate.project.pipeline.outputs import ROLES
from robustgate.project.project import Project
from robustgate.spec.conditions import FamilyPlan
from robustgate.spec.models import ModelInfo
from robustgate.spec.records import Document
from robustgate.spec.run_config import ROWS
from robustgate.versions import code_version, export_version


class ModelPlan(Document):
    """Only what identifies it: its paths may be one machine's, and its URLs may have secrets."""

    card_sha256: str | None = None  # None where there is no such model
    label: str | None = None
    built: ModelInfo | None = None  # a factory's model is known only by building it
    code: str = Field(default_factory=export_version)

    def require(self, declared: Declaration) -> Declaration:
        if declared.sha256 != self.card_sha256:
            raise RobustgateError(
                f"{declared.origin} changed while the pipeline ran. Run it again."
            )
        return declared


class EvaluationPlan(Document):
    settings: dict[str, Any]
    suite: str
    families: tuple[FamilyPlan, ...]
    anchor: ModelPlan
    first_release: bool
    terms_sha256: str  # of what steers the sequential test
    code: tuple[str, ...]


def plan_models(models: Mapping[str, Declaration]) -> dict[str, ModelPlan]:
    """By role. A model is refused if the pipeline could not see it change, or it is out of date."""
    plans, files = {}, list[Path]()
    for role, declared in models.items():
        require_fixed_addresses(declared)
        built = load_model(declared).info if declared.has_factory and not declared.label else None
        files += model_files(declared, built)
        plans[role] = ModelPlan(card_sha256=declared.sha256, label=declared.label, built=built)
    require_up_to_date(files, models["candidate"].root)
    return plans


def write_plan(project: Project) -> None:
    declared, folder = declare_models(project), project.outputs / "plan"
    models = plan_models(declared)
    for role in ROLES:
        models.get(role, ModelPlan()).write(folder / f"{role}.json")
    EvaluationPlan(
        settings=choose_device(project.params).settings(*ROWS),
        suite=project.params.suite,
        families=project.plans,
        anchor=models.get("anchor", ModelPlan()),
        first_release=is_first_release(declared),
        terms_sha256=terms_sha256(project),
        code=(
            code_version("results", "gates", "project"),
            *(family_version(p.family) for p in project.plans),
        ),
    ).write(folder / "evaluate.json")
