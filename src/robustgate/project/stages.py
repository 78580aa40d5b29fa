"""The DVC stages that measure and judge. Each reads only what `dvc.yaml` says it depends on."""

import logging

from robustgate.data.manifest import Manifest, pull_manifest
from robustgate.data.sources import open_source
from robustgate.errors import RobustgateError, counted
from robustgate.evaluation.run import Evidence, run_evaluation
from robustgate.evaluation.sets import PhotoSet, Pull, pull_sets
from robustgate.evaluation.settings import Settings
from robustgate.files import cache_home
from robustgate.project import layout
from robustgate.project.judging import gate
from robustgate.project.layout import NO_BASELINE, REPRO, ROLES, Role
from robustgate.project.model_stages import model_files
from robustgate.project.planning import (
    CollectPart,
    FamilyPart,
    GatePart,
    read_request,
    write_plan,
)
from robustgate.project.summaries import write_plots, write_summary
from robustgate.results.results import Results
from robustgate.spec.conditions import FAMILIES, Family
from robustgate.spec.params import load_params
from robustgate.spec.records import Document

logger = logging.getLogger(__name__)


class _Sets(Document):
    sets: tuple[PhotoSet, ...]


def plan() -> None:
    write_plan(read_request())


def data() -> None:
    params = load_params(layout.PARAMS)
    manifest = pull_manifest(open_source(params.data, layout.home()), params.images, params.seed)
    manifest.write(layout.MANIFEST)
    summaries = [manifest.summary()]
    for family in FAMILIES:
        plan = FamilyPart.read(layout.plan_file(family), REPRO).plan
        sets = pull_sets(plan, Pull(params.images, params.seed, layout.home())) if plan else ()
        _Sets(sets=sets).write(layout.sets_file(family))
        summaries += [photo_set.summary for photo_set in sets]
    for summary in summaries:
        available = counted(summary.available, "photo")
        logger.info("%s: %s of %s", summary.source, f"{summary.images:,}", available)


def evaluate(role: Role, family: Family) -> None:
    source, folder = layout.output(role, "export"), layout.output(role, family)
    part = FamilyPart.read(layout.plan_file(family), REPRO)
    if layout.is_absent(source) or part.plan is None:
        layout.mark_absent(folder, NO_BASELINE if part.plan else f"The suite has no {family}.")
        return
    manifest = Manifest.read(layout.MANIFEST, REPRO)
    run_evaluation(
        model_files(role),
        Evidence(
            manifest, {family: _Sets.read(layout.sets_file(family), REPRO).sets}, layout.home()
        ),
        [part.plan],
        Settings(
            seed=part.seed, device=part.device, cache=cache_home(), batch_size=part.batch_size
        ),
    ).save_part(folder)


def collect() -> None:
    suite = CollectPart.read(layout.plan_file("collect"), REPRO).suite
    merged: dict[Role, Results] = {}
    for role in ROLES:
        folders = [layout.output(role, family) for family in FAMILIES]
        if parts := [Results.load(folder) for folder in folders if not layout.is_absent(folder)]:
            merged[role] = Results.merge(parts, suite)
            merged[role].save(layout.output(role, "results"))
        else:
            layout.mark_absent(layout.output(role, "results"), NO_BASELINE)
        write_summary(layout.summary_file(role), merged.get(role))
    write_plots(layout.PLOTS, merged)


def judge() -> None:
    """Succeeds whatever the verdict, since DVC turns every failure into exit code 255."""
    policy = GatePart.read(layout.plan_file("gate"), REPRO).policy
    results = collected_results()
    verdict = gate(results["candidate"], results.get("baseline"), policy, out=layout.GATE)
    logger.info("Verdict: %s. gates/check.py shows it, and exits accordingly.", verdict.outcome)


def collected_results() -> dict[Role, Results]:
    """The candidate's results, and the baseline's if there is one."""
    folders = {role: layout.output(role, "results") for role in ROLES}
    if missing := [folder for folder in folders.values() if not folder.is_dir()]:
        raise RobustgateError(f"There are no results in {missing[0]}. {REPRO}")
    if layout.is_absent(folders["baseline"]):
        del folders["baseline"]
    return {role: Results.load(folder) for role, folder in folders.items()}
