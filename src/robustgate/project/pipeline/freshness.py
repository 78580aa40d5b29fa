"""The verdict of the last `dvc repro`, provided that it is about the project as it is now."""

from collections.abc import Iterator
from pathlib import Path

from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import Source, open_source
from robustgate.errors import RobustgateError, listing
from robustgate.evaluation.photo_sets import pull_sets
from robustgate.families import family_version
from robustgate.gates.gate import decide
from robustgate.gates.verdict import Verdict
from robustgate.models.isolation.file_access import changed_files
from robustgate.project import layout
from robustgate.project.layout import REPRO
from robustgate.project.pipeline.stages import anchor_results, collected_results
from robustgate.project.planning import Request, project_source, read_request
from robustgate.reports import VERDICT
from robustgate.results.provenance import Provenance
from robustgate.results.results import Results


def current_verdict() -> Verdict:
    """Compare the results' provenance with the project's files, then decide the verdict again."""
    request = read_request()
    source = open_source(request.params.data, layout.home())
    path = layout.shared("gate") / VERDICT
    stored = Verdict.read(path, REPRO)
    results: dict[str, Results] = {str(role): side for role, side in collected_results().items()}
    if anchor := anchor_results():
        results["anchor"] = anchor

    changed = list(_changed_models(request, results))
    for side in results.values():
        changed += _changed_settings(request, side.provenance)
    if (stored.policy, stored.policy_sha256) != (request.policy_path, request.policy.digest()):
        changed.append("the policy")
    if any(finding.waiver and finding.waiver.expired for finding in stored.findings):
        changed.append("the date, which ended a waiver,")
    # Last, and only if nothing else has changed: new settings could mean a long download.
    if not changed and _changed_photos(request, source, results):
        changed.append("the photos")
    if changed:
        raise RobustgateError(
            f"The verdict is out of date: {listing(list(dict.fromkeys(changed)), limit=10)} "
            f"changed since it was made. Run dvc repro, and mend any error that it gives."
        )
    pair = results["candidate"], results.get("baseline")
    again = decide(*pair, request.policy, stored.policy, anchor)
    if stored != again.model_copy(update={"command": stored.command}):
        raise RobustgateError(f"{path} does not follow from the results beside it. {REPRO}")
    return stored


def _changed_photos(request: Request, source: Source, results: dict[str, Results]) -> bool:
    params = request.params
    skipping = params.skip_unreadable
    manifest = pull_manifest(
        source, params.images, params.seed, decode=False, skip_unreadable=skipping
    )
    data = manifest.summary()
    pulled = (pull_sets(plan, params, project_source, decode=False) for plan in request.families)
    sets = {own.name: own.summary for family in pulled for own in family}
    return any((r.provenance.data, r.provenance.sets) != (data, sets) for r in results.values())


def _changed_models(request: Request, results: dict[str, Results]) -> Iterator[str]:
    for role, declared in [*request.models.items(), ("anchor", request.anchor)]:
        measured = results[role].provenance.model.card_sha256 if role in results else None
        if measured != (declared.sha256 if declared else None):
            if declared and declared.card.source.startswith("timm:"):
                from robustgate.models.sources.timm_models import published_config

                published_config(declared)  # an unknown model is a better message than staleness
            yield f"the {role}"
        elif role in results:
            yield from changed_files(results[role].provenance.model, Path())


def _changed_settings(request: Request, provenance: Provenance) -> Iterator[str]:
    params = request.params
    families = request.families_for(provenance.model)
    if (provenance.suite, provenance.families) != (params.suite, families):
        yield "the suite"
    if provenance.data.source != params.data:
        yield "the data"
    if provenance.seed != params.seed:
        yield "the seed"
    if params.device not in ("auto", provenance.device):
        yield "the device"
    if (params.runtime, params.precision) != (provenance.runtime, provenance.precision):
        yield "the runtime or the precision"
    if any(provenance.code.get(plan.family) != family_version(plan.family) for plan in families):
        yield "robustgate or its libraries"
