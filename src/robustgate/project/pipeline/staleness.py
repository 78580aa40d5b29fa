"""The verdict of the last `dvc repro`, provided that it is about the project as it is now."""

from collections.abc import Iterator, Mapping

from robustgate.data.manifest import pull_manifest
from robustgate.errors import RobustgateError, listing
from robustgate.evaluation.columns import keep_columns
from robustgate.evaluation.photo_sets import pull_sets
from robustgate.families import family_version
from robustgate.gates.gate import decide
from robustgate.gates.unlabelled import Labels
from robustgate.gates.verdict import Verdict
from robustgate.models.declarations import Declaration
from robustgate.models.isolation.file_access import changed_files
from robustgate.project.baselines import is_first_release
from robustgate.project.comparison import declare_models, references_of
from robustgate.project.labels import filled_labels
from robustgate.project.measuring import terms_sha256
from robustgate.project.pipeline.outputs import load_results, load_sampled
from robustgate.project.pipeline.plan import ModelPlan, plan_models
from robustgate.project.project import Project
from robustgate.reports import VERDICT
from robustgate.results.provenance import DataSummary, Provenance
from robustgate.results.results import Results
from robustgate.spec.models import ModelInfo
from robustgate.spec.run_config import Changes


def current_verdict(project: Project) -> Verdict:
    """Compare the results' provenance with the project's files, then decide the verdict again."""
    declared = declare_models(project)
    models = plan_models(declared)
    project.open_source(project.params.data)  # missing data is a better message than staleness
    path = project.outputs / "gate" / VERDICT
    stored, results = Verdict.read(path, project.rerun), load_results(project)

    changed = [f"the {role}" for role in sorted(models.keys() ^ results.keys())]
    for role, side in results.items():
        if role in models and not _is_same(models[role], side.provenance.model):
            _require_known(declared[role])
            changed += [f"the {role}", *changed_files(side.provenance.model, project.root)]
    for side in results.values():
        changed += _changed_settings(project, side.provenance)
    if (stored.policy, stored.policy_sha256) != (project.policy_file, project.policy.digest()):
        changed.append("the policy")
    if any(finding.waiver and finding.waiver.expired for finding in stored.findings):
        changed.append("the date, which ended a waiver,")
    # Last, and only if nothing else has changed: new settings could mean a long download.
    if not changed:
        now = _comparable(*_photos(project))
        sides = (side.provenance for side in results.values())
        if any(_comparable(side.data, side.sets) != now for side in sides):
            changed.append("the photos")
    if changed:
        raise RobustgateError(
            f"The verdict is out of date: {listing(list(dict.fromkeys(changed)), limit=10)} "
            f"changed since it was made. Run {project.repro_command}, and mend any error that it "
            "gives."
        )
    sampled = load_sampled(project, results)
    labels = filled_labels(project, (side.provenance.model for side in sampled.values()))
    again = pipeline_verdict(project, results, sampled, labels)
    told = {"command": stored.command, "first_release": is_first_release(declared)}
    if stored != again.model_copy(update=told):
        raise RobustgateError(f"{path} does not follow from the results beside it. {project.rerun}")
    return stored


def pipeline_verdict(
    project: Project, results: Mapping[str, Results], sampled: Mapping[str, Results], labels: Labels
) -> Verdict:
    """On the `sampled` rows. It names the recorded `results` too, by which MLflow knows a run."""
    sampling = sampled["candidate"].provenance.sampling
    if sampling is None or sampling.terms_sha256 != terms_sha256(project):
        raise RobustgateError(
            "The verdict is out of date: the policy, the budget or the labels changed since the "
            f"models were measured. {project.rerun}"
        )
    sides = sampled["candidate"], references_of(sampled)
    verdict = decide(*sides, project.policy, project.policy_file, labels)
    hashes = {
        role: {"results_sha256": results[role].sha256, "sampled_sha256": sampled[role].sha256}
        for role in results
    }
    parties = {role: getattr(verdict, role).model_copy(update=own) for role, own in hashes.items()}
    return verdict.model_copy(update=parties)


def _is_same(now: ModelPlan, measured: ModelInfo) -> bool:
    def identity(model: ModelInfo) -> tuple[object, ...]:
        own = model.twin or model
        return model.fingerprint, own.weights_sha256, own.code and own.code.sha256

    same_card = now.card_sha256 == measured.card_sha256
    return same_card and identity(now.built or measured) == identity(measured)


def _require_known(model: Declaration) -> None:
    """A misspelt name is a better message than staleness."""
    if model.card.kind == "timm":
        from robustgate.models.sources.timm_models import published_config

        published_config(model)


def changed_terms(project: Project, verdict: Verdict, provenance: Provenance) -> list[str]:
    """How the policy, suite, photos and seed of a verdict differ from the project's."""
    changed = list(_changed_inputs(project, provenance))
    if verdict.policy_sha256 != project.policy.digest():
        changed.append("the policy")
    if not changed and _photos(project)[0].sha256 != provenance.data.sha256:
        changed.append("the photos")
    return changed


def _changed_inputs(project: Project, provenance: Provenance) -> Iterator[str]:
    params, has_gradients = project.params, provenance.model.has_gradients
    families = tuple(plan.for_model(has_gradients=has_gradients) for plan in project.recorded_plans)
    if (provenance.suite, provenance.families) != (params.suite, families):
        yield "the suite"
    if provenance.data.source != params.data:
        yield "the data"
    for name, recorded in provenance.settings(Changes.INPUTS).items():
        if getattr(params, name) != recorded:
            yield f"the {name}"


def _changed_settings(project: Project, provenance: Provenance) -> Iterator[str]:
    yield from _changed_inputs(project, provenance)
    for name, recorded in provenance.settings(Changes.OUTPUTS).items():
        if getattr(project.params, name) not in (recorded, "auto"):
            yield f"the {name}"
    if any(provenance.code.get(p.family) != family_version(p.family) for p in project.plans):
        yield "robustgate or its libraries"


def _comparable(data: DataSummary, sets: Mapping[str, DataSummary]) -> dict[str, DataSummary]:
    """Without what it takes decoding to find. The same bytes give the same findings."""
    return {
        name: own.model_copy(
            update={"has_transparency": False, "groups": own.groups if own.has_group_column else {}}
        )
        for name, own in {"": data, **sets}.items()
    }


def _photos(project: Project) -> tuple[DataSummary, dict[str, DataSummary]]:
    params, source = project.params, project.open_source(project.params.data)
    source = source.without_labels() if params.unlabelled else source
    manifest = pull_manifest(
        source, params.images, params.seed, decode=False, skip_unreadable=params.skip_unreadable
    )
    pulled = (pull_sets(plan, params, project.open_source, decode=False) for plan in project.plans)
    columns = project.policy.columns
    sets = {own.name: keep_columns(own.summary, columns) for family in pulled for own in family}
    return keep_columns(manifest.summary(), columns), sets
