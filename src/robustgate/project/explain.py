"""`robustgate explain`: why a candidate is worse than its baseline, and a repair that is judged."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from robustgate.api import Location, pull_model
from robustgate.diagnosis.attempts import choose_repair, to_repair
from robustgate.diagnosis.diagnose import Diagnosis
from robustgate.diagnosis.experiment import Experiment
from robustgate.diagnosis.explanation import Explanation, Repair
from robustgate.diagnosis.focus import Focus
from robustgate.diagnosis.repair import holds_a_repair, require_room, write_repair
from robustgate.diagnosis.shares import share_of
from robustgate.errors import RobustgateError, suggest
from robustgate.evaluation.columns import keep_data_columns
from robustgate.evaluation.executors import choose_device
from robustgate.evaluation.gallery import make_gallery
from robustgate.evaluation.photo_sets import EvaluationData
from robustgate.evaluation.suites import plan_suite
from robustgate.gates.default_policies import PULL_REQUEST, Photos, default_checks
from robustgate.gates.gate import decide
from robustgate.gates.policy import Policy, metrics_of
from robustgate.gates.verdict import Verdict
from robustgate.models.declarations import card_path, local_files
from robustgate.models.model import Model, export_model, load_model
from robustgate.models.onnx_adapters import LOGITS
from robustgate.project import last_verdict
from robustgate.project.comparison import references_of
from robustgate.project.labels import filled_labels
from robustgate.project.measuring import measure_for_verdict
from robustgate.project.project import Project
from robustgate.reports.explanation import remove_explanation, write_explanation
from robustgate.results.metrics import catalogue
from robustgate.spec.conditions import Condition, FamilyPlan
from robustgate.spec.config import validate
from robustgate.spec.params import Params
from robustgate.storage.cache.pruning import within_limit
from robustgate.storage.files import cache_home

if TYPE_CHECKING:
    from torch import nn

logger = logging.getLogger(__name__)

_DEFAULT_POLICY = "as init writes it"
_FOR_THE_REPAIR = 0.2  # of a budget


class Request(NamedTuple):
    """What to do, whichever way the models were found."""

    only: tuple[str, ...]
    repair: bool
    out: Path | None


@dataclass(frozen=True)
class _Unwritten(Project):
    """A project that has no files: `overrides` are its params, and `rules` its policy."""

    only: tuple[str, ...] = ()
    rules: Policy | None = field(default=None)

    @cached_property
    def params(self) -> Params:
        named = {"model": "candidate", "baseline": "baseline", "policy": _DEFAULT_POLICY}
        return validate(named | dict(self.overrides), Params, "explain")

    @cached_property
    def plans(self) -> tuple[FamilyPlan, ...]:
        return plan_suite(self.params.suite, self.only)

    @cached_property
    def policy(self) -> Policy:
        assert self.rules is not None
        return self.rules


def explain(
    candidate: "Location | nn.Module",
    baseline: "Location | nn.Module",
    data: Location,
    *,
    only: str | Sequence[str] = (),
    suite: Location = "pr",
    repair: bool = False,
    out: Location | None = None,
    budget: int | None = None,
    classes: Sequence[str] | Location | None = None,
    preprocess: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Explanation:
    """Find what makes a candidate worse than its baseline, and optionally repair it.

    Hybrids of the two models are searched on half the photos for the fewest keys, modules or nodes
    that recover the loss. Their shares of it are then measured on the other half.

    Args:
        candidate: the worse model: a card's path, a source such as `timm:resnet18.a1_in1k`, or a
            torch module, which is copied and left as it is.
        baseline: the same, for the model that it is compared with.
        data: a folder with a subfolder of photos for each class, a label file or another source.
            It needs 40 photos or more, and a few hundred for a loss of ten points.
        only: glob patterns for the conditions to explain, such as `corruption/contrast/*`. By
            default, those of the suite under which the candidate loses most.
        suite: `smoke`, `pr`, `full`, or a suite file.
        repair: whether to write the smallest repair that was found, as `repaired.yaml` and its
            files, and judge it on the held-out photos by the default policy. It needs `out`.
        out: a folder for `explanation.json`, `explanation.html` and the repair. Only files that
            robustgate wrote are replaced there.
        budget: the most forward passes of all the models together, whether cached or not.
        classes: for modules, a name for each output, or a file of them. By default, ImageNet's.
        preprocess: for modules, the keys of a card's `preprocess`. A timm module knows its own.
        **settings: `images`, `seed`, `device`, `precision`, `batch_size`, `workers`, `executor`,
            `skip_unreadable`, `unlabelled`, `gallery` and `share_photos`, as in `params.yaml`.

    Returns:
        The explanation. `cause` is `preprocessing`, `weights`, `quantisation`, `graph` or `none`,
        and `parts` has each part's share of the loss, largest first.

    Raises:
        RobustgateError: if the photos or the budget are too few, or a model cannot be loaded.

    Example:
        >>> explanation = explain("int8.yaml", "float.yaml", "photos", repair=True, out="why")
        >>> explanation.cause
        'quantisation'
        >>> [(part.name, part.recovered) for part in explanation.parts]
        >>> explanation.repair.verdict.passed
    """
    request = _request(only, repair, out)
    if not isinstance(data, str | os.PathLike):
        raise RobustgateError(
            f"The data is a {type(data).__name__}. Give a folder or a label file."
        )
    given = {"data": os.fspath(data), "suite": os.fspath(suite), "budget": budget}
    project = _Unwritten(overrides=settings | given, only=request.only)
    sides = {"baseline": baseline, "candidate": candidate}
    named = {
        role: os.fspath(own) for role, own in sides.items() if isinstance(own, str | os.PathLike)
    }
    with within_limit():
        conditions = _matching(project.plans, request.only)
        if request.repair and request.out:
            require_room(request.out, [path for own in named.values() for path in _files(own)])
        photos = project.pull_data(project.plans)
        models = {
            # For two cards these are passed on, to be refused.
            role: _load(own, classes, preprocess)
            if role not in named or len(named) == len(sides)
            else _load(own, None, None)
            for role, own in sides.items()
        }
        if models["candidate"].info.title == models["baseline"].info.title:
            models = {role: _titled(m, f"the {role}") for role, m in models.items()}
        return _explain(project, models, photos, request, conditions)


def explain_last_verdict(
    own: Project,
    only: Sequence[str],
    *,
    repair: bool,
    out: Path,
    verdict_folder: Path | None = None,
) -> Explanation:
    """Under the conditions that blocked, unless `only` names others. Its policy judges a repair."""
    verdict = last_verdict.read_last_verdict(own, verdict_folder)
    request = _request(only, repair, out)
    with within_limit(), last_verdict.reopened(own, verdict) as judged:
        project = judged.project
        if repair:
            cards = [part for one in judged.declared.values() for part in one.parts]
            cards = [declared for declared in cards if not declared.relocate]
            files = (path for one in cards for path in (one.card_path, *one.weights_files) if path)
            require_room(out, [own.root / path for path in files])
        data = project.pull_data(project.plans)
        if data.manifest.summary().sha256 != verdict.data_sha256:
            raise last_verdict.out_of_date(verdict, "the photos")
        blocked = last_verdict.conditions_of(project, verdict, judged.findings)
        conditions = _matching(project.plans, only) if only else blocked
        photos = None if only else last_verdict.photos_of(judged, data)
        return _explain(project, judged.models, data, request, conditions, photos, judged.against)


def _request(only: str | Sequence[str], repair: bool, out: Location | None) -> Request:
    if repair and out is None:
        raise RobustgateError("A repair is a card and its files. Give `out`, a folder for them.")
    if out is not None:
        remove_explanation(Path(out))  # or a run that fails would leave an earlier one to be read
    patterns = (only,) if isinstance(only, str) else tuple(only)
    return Request(patterns, repair, None if out is None else Path(out))


def _load(model: object, classes: object, preprocess: Mapping[str, Any] | None) -> Model:
    checkpoint, torch_model, onnx = pull_model(model, classes, preprocess, cache_home())
    return export_model(checkpoint, torch_model, onnx, cache_home())


def _titled(model: Model, title: str) -> Model:
    return replace(model, info=model.info.model_copy(update={"label": title}))


def _files(model: str) -> list[Path]:
    return [*filter(None, [card_path(model)]), *local_files(model)]


def _matching(plans: Sequence[FamilyPlan], only: Sequence[str]) -> list[Condition]:
    conditions = [condition for plan in plans for condition in plan.conditions]
    for pattern in only:
        if not any(fnmatchcase(own.name, pattern) for own in conditions):
            raise RobustgateError(
                f"No condition of the suite matches '{pattern}'. "
                f"{suggest(pattern, (own.name for own in conditions))}"
            )
    return [own for own in conditions if any(fnmatchcase(own.name, p) for p in only or ["*"])]


def _explain(
    project: Project,
    models: Mapping[str, Model],
    data: EvaluationData,
    request: Request,
    conditions: Sequence[Condition],
    photos: Collection[str] | None = None,
    against: str = "baseline",
) -> Explanation:
    """`models` are by role, and `against` is the role of the one to take parts from."""
    params, sides = project.params, (models["candidate"], models[against])
    config = choose_device(params.model_copy(update={"runtime": "onnx"}))
    place = project.root, project.revision.relocation if project.revision else None
    experiment = Experiment(*sides, data, project.plans, config, params.budget, *place)
    diagnosis = Diagnosis(experiment, focus := Focus(experiment, conditions, photos))
    remarks = {
        "Hybrids are ONNX files, so ONNX Runtime scored every model here.": params.runtime
        != "onnx",
        "Only slices regressed, so these figures are of their photos alone.": photos,
        "Only checks against the anchor regressed, so it is the baseline here.": against
        == "anchor",
    }
    diagnosis.notes += [remark for remark, applies in remarks.items() if applies]
    if request.out:
        request.out.mkdir(parents=True, exist_ok=True)
    explanation = diagnosis.explain(reserved=_FOR_THE_REPAIR * request.repair)
    if request.out is None:
        return explanation
    results, share = experiment.results(focus.shown), params.share_photos
    shows = params.gallery and explanation.cause != "none"
    gallery = make_gallery(*results, project.open_source, share_photos=share) if shows else ()
    repair = None
    try:
        repair = _repair(project, diagnosis, models, request.out) if request.repair else None
        if repair is None and holds_a_repair(request.out):
            diagnosis.notes.append(f"The repair in {request.out} is from an earlier run.")
    finally:  # the cause is worth having even if the repair fails
        explanation = explanation.model_copy(update={"repair": repair, **diagnosis.work()})
        write_explanation(explanation, request.out, gallery)
    return explanation


def _repair(
    project: Project, diagnosis: Diagnosis, models: Mapping[str, Model], out: Path
) -> Repair | None:
    """What is measured and judged is the card as it was written."""
    experiment, cells = diagnosis.experiment, diagnosis.focus.held_out
    if not to_repair(diagnosis):
        diagnosis.notes.append("No repair was written, since no part was named.")
        return None
    with experiment.reserving(_FOR_THE_REPAIR / 2):
        choice, attempts = choose_repair(diagnosis)
    card = write_repair(diagnosis.hybrids, choice.swaps, choice.graph, out)
    if diagnosis.hybrids.own.output == LOGITS:
        diagnosis.notes.append(
            f"The repair's output is {LOGITS}, a float32 logit for each class. Your own file's has "
            "another form, so adapt the code that reads it."
        )
    logger.info("Judging %s on the held-out photos", card)
    repaired = _titled(load_model(os.fspath(card.absolute())), card.as_posix())
    (scores,) = experiment.scores({card: lambda folder: repaired}, cells).values()
    return Repair(
        card=card.as_posix(),
        change=choice.change,
        size=repaired.onnx.stat().st_size / experiment.candidate.onnx.stat().st_size,
        share=share_of(card.name, diagnosis.gains(scores, cells), diagnosis.losses(cells)),
        attempts=tuple(attempts),
        verdict=_judge(project, diagnosis, {**models, "candidate": repaired}),
    )


def _judge(project: Project, diagnosis: Diagnosis, models: Mapping[str, Model]) -> Verdict | None:
    """As `check` would, on the held-out photos and with what is left of the budget."""
    experiment, data = diagnosis.experiment, diagnosis.focus.held_out_data
    left = {"budget": experiment.budget and int(experiment.left)}
    project = replace(project, overrides={**project.overrides, **left})
    if isinstance(project, _Unwritten):
        project = replace(project, rules=_default_policy(project, data, models.values()))
    try:
        policy, origin = project.policy, project.policy_file
        evaluator = experiment.evaluator(models, keep_data_columns(data, policy.columns, origin))
        labels = filled_labels(project, (model.info for model in models.values()))
        results, _ = measure_for_verdict(project, evaluator, labels, first_release=False)
        verdict = decide(results["candidate"], references_of(results), policy, origin, labels)
    except RobustgateError as error:
        diagnosis.notes.append(f"The repair could not be judged. {error}")
        return None
    assert verdict.work is not None
    experiment.passes += verdict.work.needed
    return verdict


def _default_policy(project: Project, data: EvaluationData, models: Collection[Model]) -> Policy:
    """The checks that `init` would write for so many photos, as far as the suite has them."""
    has_gradients = all(model.info.has_gradients for model in models)
    plans = [plan for plan in project.plans if has_gradients or plan.family != "attack"]
    metrics = catalogue(plans, unlabelled=project.params.unlabelled)
    checks = default_checks(PULL_REQUEST, Photos(data.manifest.summary().observations))
    return Policy(checks=tuple(check for check in checks if metrics_of(check, metrics)))
