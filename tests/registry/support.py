"""A project's use of the registry, with small real models that are known by a number."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import numpy as np

from robustgate.gates.gate import apply_policy
from robustgate.gates.policy import Policy
from robustgate.models.model import Model
from robustgate.registry import promotion
from robustgate.registry.baseline import declare_version
from robustgate.registry.history import read_history
from robustgate.registry.promotion import ChangeRequest
from robustgate.registry.references import parse_uri, resolve
from robustgate.registry.registration import register
from robustgate.registry.store import open_store
from robustgate.registry.verdicts import tag_verdict
from robustgate.reports import write_reports
from tests.support import make_results, write_colour_onnx

NAME = "classifier"
HALF_RIGHT = (1, 1, 0, 0) * 15  # enough to be better than chance


@contextmanager
def measured(model, right=HALF_RIGHT):
    """Files and results of the model whose logits are the channel means times `model`."""
    with TemporaryDirectory() as folder:
        onnx = Path(folder, "model.onnx")
        described = write_colour_onnx(onnx, float(model)).model_copy(
            update={"source": f"onnx:{model}.onnx"}
        )
        yield Model(described, onnx, None), make_results({"clean": right}, described)


@dataclass(frozen=True)
class ProcessGroup:
    home: Path
    artifacts: Path

    @contextmanager
    def client(self):
        with open_store(self.home) as store:
            yield store.client

    def register(self, model=1, right=HALF_RIGHT, purpose="candidate"):
        with measured(model, right) as (files, results), open_store(self.home) as store:
            return register(store, results, files, {"mlflow.source.git.commit": "abc"}, purpose)

    def declare(self, which="champion", name=NAME):
        """A version by its alias, its number or its URI."""
        with open_store(self.home) as store:
            named = parse_uri(which) if which.startswith("models:") else (name, which)
            return declare_version(store, *named)

    def gate(self, model=1, against=None, *, trial=False, amend=None, **rules):
        """What dvc repro does. Returns the verdict, which `amend` may change first."""
        baseline = None
        if against is not None:
            with measured(against) as (_, baseline):
                pass
        policy = Policy(checks=[{"metric": "clean/top1", **(rules or {"min": 0.1})}])
        entry = self.register(model, purpose="trial" if trial else "candidate")
        with measured(model) as (files, results), open_store(self.home) as store:
            verdict = apply_policy(results, baseline, policy, "policy.yaml")
            verdict = amend(verdict) if amend else verdict
            write_reports(verdict, reports := files.onnx.parent / "gate")
            tag_verdict(store, entry, reports, trial=trial)
        return verdict

    def promote(self, version, require_terms=None, by="ann", **request):
        with open_store(self.home, create=False) as store:
            found = resolve(store, NAME, version)
            return promotion.promote(store, found, ChangeRequest(by, **request), require_terms)

    def crown(self, *models):
        """Gate and promote each in turn, in an empty store. Model N becomes version N."""
        for before, model in zip((None, *models), models, strict=False):
            self.gate(model, before)
            self.promote(model, **{} if before else {"first": True, "reason": "To begin"})

    def rollback(self, reason=None, report=None):
        reported = []
        with open_store(self.home, create=False) as store:
            promotion.rollback(store, NAME, ChangeRequest("bob", reason), report or reported.append)
        return reported[0]

    def history(self):
        with open_store(self.home, create=False) as store:
            return read_history(store, NAME)

    def moves(self):
        return [(c.action, c.previous, c.version) for c in self.history().changes]

    def served(self, which="@champion"):
        """Which model `mlflow.pyfunc` loads, by its answer for a white image."""
        with open_store(self.home):
            model = mlflow.pyfunc.load_model(f"models:/{NAME}{which}")
        return model.predict(np.ones((2, 3, 32, 32), np.float32))["logits"][0, 0]

    def registered_models(self):
        with self.client() as client:
            return [model.name for model in client.search_registered_models()]

    def logged_models(self):
        with open_store(self.home) as store:
            return list(store.client.search_logged_models([store.experiment_id]))

    def runs_and_versions(self):
        with open_store(self.home) as store:
            runs = store.client.search_runs([store.experiment_id])
            return runs, sorted(store.client.search_model_versions(), key=lambda v: int(v.version))

    def stored(self, version, pattern):
        """The one file of a version's that matches, where the store keeps it."""
        with self.client() as client:
            model_id = client.get_model_version(NAME, str(version)).source.removeprefix("models:/")
        (path,) = self.artifacts.glob(f"**/{model_id}/**/{pattern}")
        return path
