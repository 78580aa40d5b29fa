"""Fetching into a revision's checkout the files that its cards, suite, policy and data name."""

from collections.abc import Callable, Iterable
from pathlib import Path

from robustgate.data.folders import Folder
from robustgate.data.sources import open_source
from robustgate.errors import RobustgateError
from robustgate.models.declarations import (
    Declaration,
    declare,
)
from robustgate.models.isolation.custom_noises import custom_noises
from robustgate.models.isolation.file_access import changed_files_of
from robustgate.models.isolation.imports import link_chain
from robustgate.models.isolation.relocation import UnprovenError
from robustgate.models.pins import require_fixed_addresses, require_pinned_package, unpinned
from robustgate.project.named_files import cards_of, files_of, places_in, places_of_listed_photos
from robustgate.project.revision.checkout import Origin, Revision
from robustgate.spec.conditions import FamilyPlan
from robustgate.spec.config import as_path
from robustgate.spec.models import Checkpoint, Code

_LOOSE: dict[Origin, str] = {
    "untracked": "is tracked by neither git nor DVC, so the file there may be the branch's own",
    "outside": "is outside the repository, where it may be replaced at any time",
}


def fetch_config(revision: Revision, name: str) -> None:
    """A card, policy or suite, which must be the revision's own."""
    path = as_path(name)
    if revision.fetch(path) == "untracked" and (revision.root / path).exists():
        raise RobustgateError(f"{name} is not committed, so a branch could change it. Commit it.")
    revision.relocation.require_own(revision.root / path)


def fetch_model(revision: Revision, model: str) -> Declaration:
    """Refused unless git, DVC or a pin shows each of its files to be what the commit meant."""
    root = revision.root
    for card in cards_of(model, root):
        fetch_config(revision, str(card))
    for path in files_of(model, root):
        revision.fetch(path)
    declared = declare(model, root, revision.relocation)
    _require_vouched_for(declared, lambda path: _LOOSE.get(revision.fetch(path)))
    require_pinned_package(declared, revision.relocation)
    return declared


def require_usable_as_baseline(revision: Revision, candidate: Declaration) -> None:
    """Once merged, the candidate is fetched as another revision's model."""

    def why_loose(path: Path) -> str | None:
        # DVC's links may lead to a cache outside, so only the first is followed here.
        named = next(link_chain(candidate.root / path))
        return None if named.is_relative_to(revision.top) else _LOOSE["outside"]

    _require_vouched_for(candidate, why_loose)
    require_pinned_package(candidate, revision.relocation)


def _require_vouched_for(declared: Declaration, why_loose: Callable[[Path], str | None]) -> None:
    for part in declared.parts:
        if part.alias:
            raise UnprovenError(
                f"{part.alias} may be moved to another model at any time, and then both revisions "
                "would name that one. Write a version's number in the card, as in models:/NAME/3."
            )
        if part.label:  # a version that has been judged, whose stored files are verified
            return
        if part.card_path and (why := why_loose(part.card_path)):
            raise UnprovenError(f"The card {part.origin} {why}. Commit a copy, and name that.")
        for path in part.weights_files:
            if not part.card.sha256 and (why := why_loose(path)):
                raise unpinned(part, f"{path} {why}", part.weights_sha256)
        for path in part.describing_files:
            if why := why_loose(path):
                raise UnprovenError(
                    f"{path} {why}, and sha256 pins only weights. Commit a copy, and name that in "
                    f"{part.origin}."
                )
    require_fixed_addresses(declared)


def require_complete(revision: Revision, model: Checkpoint) -> None:
    """A factory may do without a file that the checkout lacks, and so build a worse baseline."""
    if code := (model.torch_model or model).code:
        remedy = "Commit it, or name it as the card's weights."
        _require_committed(revision, code, model.title, remedy)


def require_complete_noises(revision: Revision, plans: Iterable[FamilyPlan]) -> None:
    """Without its overlays, a noise may leave the photos clean, on which any model would pass."""
    for noise in custom_noises(plans, revision.root, revision.relocation).values():
        _require_committed(revision, noise.build().code, noise.title, "Commit it.")


def _require_committed(revision: Revision, code: Code, reader: str, remedy: str) -> None:
    for name in code.files:
        if name != "." and not name.endswith(".py"):
            revision.fetch(Path(name))
    if changed := changed_files_of(code, revision.root):
        raise RobustgateError(
            f"{reader} reads {changed[0]}, which is not in git as it is. {remedy}"
        )


def fetch_data(revision: Revision, source: str, *, unlabelled: bool) -> None:
    root, paths = revision.root, places_in(source)
    for path in paths:
        revision.fetch(path)
        revision.relocation.require_own(root / path)
    revision.require_own_link_targets(root / path for path in paths)
    opened = open_source(source, root=root)
    if opened.name or not isinstance(opened.files, Folder):
        return
    for path in places_of_listed_photos(source, root):
        revision.fetch(path)
    fetched = open_source(source, root=root)
    listed = (fetched.without_labels() if unlabelled else fetched).everything
    revision.require_own_link_targets(opened.files.root / file.path for file in listed)
