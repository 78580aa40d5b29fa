"""What a pull request is judged by: the base branch's files, whatever it has made of them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from robustgate.errors import RobustgateError
from robustgate.evaluation.to_label import TO_LABEL, filled_rows
from robustgate.gates.verdict import Base
from robustgate.models.declarations import Declaration
from robustgate.models.model import Model
from robustgate.project.baselines import declare_anchor
from robustgate.project.comparison import checked_metrics
from robustgate.project.dvc_status import model_files
from robustgate.project.project import ASIDE, Project
from robustgate.project.revision.checkout import Revision
from robustgate.project.revision.fetching import require_usable_as_baseline
from robustgate.spec.run_config import Changes


def base_project(revision: Revision, own: Project) -> Project:
    """Its model is the baseline. The branch chooses the candidate, and how the work is done."""
    if own.chosen_params and not revision.root.joinpath(own.chosen_params).resolve().is_relative_to(
        revision.root.resolve()
    ):
        raise RobustgateError(
            f"{own.chosen_params} is outside the project, so the base has no copy of it. Give a "
            "params file that is committed, by its path from the project's root."
        )
    base = Project(revision.root, revision, chosen_params=own.chosen_params)
    if not (base.root / base.params_file).is_file():
        raise RobustgateError(
            f"there is no {own.params_file}, so there is nothing to judge by. Merge the "
            "set-up first, and the gate will work from the next pull request."
        )
    revision.relocation.require_own(base.root / base.params_file)
    overrides = own.params.settings(Changes.NO_RESULT) | {
        "model": own.params.model,
        "device": own.params.device,
        "baseline": base.params.model,
        "budget": own.params.budget,  # running out of it is never a pass
        "gallery": own.params.gallery and base.params.gallery,
        "share_photos": own.params.share_photos and base.params.share_photos,
    }
    return replace(base, overrides=overrides)


def describe_base(
    revision: Revision, base: Project, own: Project, declared: Declaration, baseline: Model
) -> Base:
    """With the branch's changes that had no effect. Call this once all files have been fetched."""
    edited = revision.replaced
    if own.params.model == base.params.baseline:  # editing its files is the change itself
        files = set(model_files(declared, baseline.info))
        edited = {name for name in edited if (base.root / name).resolve() not in files}
    ignored = [f"edits {path}" for path in sorted(edited)]
    ignored += _changed_params(base, own)
    labels = ASIDE / TO_LABEL
    typed = [[row[1:] for row in filled_rows(side.root / labels)] for side in (base, own)]
    if typed[0] != typed[1]:
        ignored.append(f"edits {labels.as_posix()}, which counts only once it is merged")
    with suppress(RobustgateError):  # the edit is reported anyway
        added = [waiver for waiver in own.policy.waivers if waiver not in base.policy.waivers]
        ignored += [f"adds a waiver for {waiver.check}" for waiver in added]
    return Base(ref=revision.ref, commit=revision.commit, ignored=tuple(ignored))


def require_mergeable(own: Project, base: Project, models: Mapping[str, Declaration]) -> None:
    """Once merged, the branch's settings judge every pull request, the one to mend them too."""
    try:
        checked_metrics(own, models)
        if own.policy.named_anchor not in (None, base.policy.named_anchor):
            declare_anchor(own, models)
        if base.revision:
            require_usable_as_baseline(base.revision, models["candidate"])
        if own.params.data != base.params.data:  # the base's may be in DVC's remote alone
            own.open_source(own.params.data)
    except RobustgateError as error:
        raise RobustgateError(
            f"This branch's settings would break the gate once merged. {error}"
        ) from None


def _changed_params(base: Project, own: Project) -> Iterator[str]:
    as_committed = base.written_params
    for key, value in own.params.model_dump(exclude={"gallery"}).items():
        if value not in (getattr(base.params, key), getattr(as_committed, key)):
            shown = {"baseline": "none", "images": "all"}[key] if value is None else value
            yield f"sets {key} to {shown} in {own.params_file}"
