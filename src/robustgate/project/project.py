"""A project: its root, its params, and the cards, suite, policy and data that they name."""

import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from robustgate.data.sources import Source, open_source
from robustgate.errors import RobustgateError
from robustgate.evaluation.photo_sets import EvaluationData, pull_data
from robustgate.evaluation.suites import plan_suite
from robustgate.gates.policy import Policy, load_policy
from robustgate.models.declarations import Declaration, declare
from robustgate.models.model import Model, load_model, load_torch_model
from robustgate.project.revision import fetching
from robustgate.project.revision.checkout import Revision
from robustgate.project.revision.dvc_files import dvc_root
from robustgate.spec.cards import Card, is_in_mlflow
from robustgate.spec.conditions import FamilyPlan
from robustgate.spec.config import as_path, load_yaml, validate
from robustgate.spec.params import CHAMPION, Params, load_params, repro_command
from robustgate.spec.run_config import Changes, settings_marked
from robustgate.spec.suites import BUILT_IN
from robustgate.storage.credentials import hide_credentials

if TYPE_CHECKING:
    from robustgate.registry.store import Store

logger = logging.getLogger(__name__)

# Where dvc.yaml, params.yaml and outputs/ are, in a repository that has any of its own.
ASIDE = Path("gates")
OVERRIDES = "ROBUSTGATE_PARAMS"
_TERMS = ("policy", "suite", "data", *settings_marked(Changes.PHOTOS, Changes.INPUTS))


@dataclass(frozen=True)
class Project:
    """Each file is read when it is first needed, and only once."""

    root: Path = Path()
    revision: Revision | None = None  # whose checkout `root` is; None for the working folder
    overrides: Mapping[str, object] = field(default_factory=dict)  # params for this run alone
    chosen_params: Path | None = None  # from the root: a file in place of the project's own

    @cached_property
    def params_file(self) -> Path:
        """From the root."""
        return self.chosen_params or self._own_params

    @cached_property
    def _own_params(self) -> Path:
        aside = ASIDE / "params.yaml"
        return aside if (self.root / aside).is_file() else Path("params.yaml")

    @cached_property
    def written_params(self) -> Params:
        """As the file has them, whatever this run overrides."""
        return load_params(self.root / self.params_file)

    @cached_property
    def params(self) -> Params:
        params = self.written_params
        if self.revision is None and os.environ.get(OVERRIDES, "").strip():
            params = _overridden(params, os.environ[OVERRIDES].strip())
        return params.model_copy(update=self.overrides)

    @property
    def is_trial(self) -> bool:
        """Whether this run has other terms than the project's own, and so allows no promotion."""
        changed = (getattr(self.params, key) != getattr(self.written_params, key) for key in _TERMS)
        # Another baseline may have no anchor, or be no model at all.
        other_baseline = self.params.baseline not in (self.written_params.baseline, CHAMPION)
        return "DVC_EXP_BASELINE_REV" in os.environ or other_baseline or any(changed)

    @cached_property
    def plans(self) -> tuple[FamilyPlan, ...]:
        """The suite's conditions, by family."""
        if self.revision and self.params.suite not in BUILT_IN:
            fetching.fetch_config(self.revision, self.params.suite)
        relocate = self.revision.relocation if self.revision else None
        plans = plan_suite(self.params.suite, (), self.root, self._declare_surrogate, relocate)
        if self.revision:
            fetching.require_complete_noises(self.revision, plans)
        return plans

    @property
    def recorded_plans(self) -> tuple[FamilyPlan, ...]:
        """What the pipeline measures for the figures that it records."""
        return tuple(plan.as_recorded() for plan in self.plans)

    @property
    def policy_file(self) -> str:
        return as_path(self.params.policy).as_posix()

    @cached_property
    def policy(self) -> Policy:
        if self.revision:
            fetching.fetch_config(self.revision, self.policy_file)
        return load_policy(self.root / self.policy_file)

    @property
    def model_name(self) -> str:
        """From the card alone, since an urgent rollback should not have to fetch weights."""
        path = self.root / as_path(self.params.model)
        card = load_yaml(path, Card, "model card") if path.is_file() else None
        # MLflow knows what a run's model has been registered as.
        if card and (not is_in_mlflow(card.source) or "name" in card.model_fields_set):
            return card.name
        return self.declare(self.params.model).card.name

    def declare(self, model: str) -> Declaration:
        if self.revision:
            return fetching.fetch_model(self.revision, model)
        return declare(model, self.root)

    def load_model(self, declared: Declaration) -> Model:
        model = load_model(declared)
        if self.revision:
            fetching.require_complete(self.revision, model.info)
        return model

    def _declare_surrogate(self, card: str) -> Declaration:
        declared = self.declare(card)
        if self.revision and declared.has_factory:
            built = load_torch_model(declared).checkpoint
            fetching.require_complete(self.revision, built)
            return declared.as_built(built.code)
        return declared

    def open_source(self, text: str, *, offline: bool = False) -> Source:
        elsewhere = None if self.revision else self.home
        return open_source(text, elsewhere, root=self.root, offline=offline)

    def pull_data(self, plans: Sequence[FamilyPlan]) -> EvaluationData:
        if self.revision:
            others = {c.source for plan in plans for c in plan.conditions if c.source}
            for source in (self.params.data, *sorted(others)):
                unlabelled = self.params.unlabelled and source == self.params.data
                fetching.fetch_data(self.revision, source, unlabelled=unlabelled)
        return pull_data(self.params.data, plans, self.params, self.open_source)

    def open_store(self, *, create: bool = False) -> "AbstractContextManager[Store]":
        from robustgate.registry.store import open_store

        return open_store(self.home, self.params_file, create=create)

    @property
    def home(self) -> Path:
        """The real project, also of a revision, or where `dvc exp run --temp` has made a copy.

        The copy lacks the files that git ignores and what lies outside the project, such as photos.
        """
        root = self.revision.project if self.revision else self.root.resolve()
        real, top = os.environ.get("DVC_ROOT"), dvc_root(root)
        return (real / root.relative_to(top)).resolve() if real and top else root

    @property
    def outputs(self) -> Path:
        return self.root / self._own_params.with_name("outputs")

    @property
    def pipeline_file(self) -> Path:
        return self.root / self._own_params.with_name("dvc.yaml")

    @property
    def repro_command(self) -> str:
        return repro_command(self._own_params)

    @property
    def rerun(self) -> str:
        """The remedy for an output that is missing or out of date."""
        return f"Run {self.repro_command}."


def with_overrides(command: str) -> str:
    """A command as it must be typed to give the same verdict again."""
    overrides = os.environ.get(OVERRIDES, "").strip()
    return f"export {OVERRIDES}={shlex.quote(overrides)}; {command}" if overrides else command


def _overridden(params: Params, text: str) -> Params:
    pairs = [word.partition("=") for word in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise RobustgateError(
            f"{OVERRIDES} is '{hide_credentials(text)}'. Write it like suite=full, images=500."
        )
    logger.info("%s overrides the params: %s", OVERRIDES, hide_credentials(text))
    given = params.model_dump() | {"baseline": params.baseline or "none"}
    return validate(given | {key.strip(): x.strip() for key, _, x in pairs}, Params, OVERRIDES)
