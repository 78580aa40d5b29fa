"""Refusing a card that could come to mean another model while it stays the same itself."""

from collections.abc import Mapping
from pathlib import Path

from robustgate.errors import RobustgateError
from robustgate.models.declarations import SAVED_CONFIG, Declaration
from robustgate.models.fetching import fetch, is_at_a_commit, is_commit, published_on_hub
from robustgate.models.isolation.imports import (
    installed_files,
    link_chain,
    package_of,
    package_sha256,
)
from robustgate.models.isolation.relocation import Relocation, UnprovenError
from robustgate.storage.files import sha256_of

# A factory in one of these is as fixed as a timm: or torchvision: source.
_FRAMEWORKS = ("torch", "torchvision", "timm", "transformers")


def require_fixed_addresses(declared: Declaration) -> None:
    """Weights at a URL need a hash, and a repository on the hub needs a commit."""
    for part in declared.parts:
        card = part.card
        if part.url and not (card.sha256 or is_at_a_commit(part.url)):
            sha256 = sha256_of(fetch(part.url, None, part.origin))
            raise unpinned(part, f"{card.file} may be replaced at any time", sha256)
        repository, _, revision = card.address.partition("@")
        if card.kind == "transformers" and not (part.saved_folder or is_commit(revision)):
            config = published_on_hub(repository, revision or None, [SAVED_CONFIG], part.origin)
            raise UnprovenError(
                f"{part.origin} names no commit of {repository}, whose files may be replaced at "
                f"any time. Pin it: write transformers:{repository}@{config.parent.name}."
            )


def require_pinned_package(declared: Declaration, relocate: Relocation) -> None:
    """There is one installation for all revisions, so an upgrade would change them all alike."""
    card, code = declared.torch_part.card, declared.torch_part.code
    if code is None or code.folder or card.package_sha256:
        return
    package = package_of(card.source)
    files = {} if package in _FRAMEWORKS else installed_files(package)
    if files and not any(map(relocate.is_installed_from_tree, files.values())):
        raise UnprovenError(
            f"{card.source} is in the installed package {package}, which an upgrade changes for "
            f"every revision alike. Pin it: add `package_sha256: {package_sha256(package)}` to "
            f"{_card_of(declared.torch_part)}."
        )


def require_independent(models: Mapping[str, Declaration]) -> None:
    """By role. A baseline or anchor that takes the candidate's weights would change with it."""
    candidate = models["candidate"]
    for role, model in models.items():
        if model.alias and model.alias == candidate.alias and model.origin != candidate.origin:
            raise RobustgateError(
                f"The {role} and the candidate both take {model.alias}, so a new model there "
                "would be compared with itself. Name a version's number in one of their cards."
            )
        # A pin that its file has outgrown is no better: updating it would make the two alike.
        is_pinned = model.card.sha256 and model.weights_sha256 in (None, model.card.sha256)
        if not (model.relocate or model.label or is_pinned or model.origin == candidate.origin):
            _require_own_weights(model, candidate, role)


def _require_own_weights(reference: Declaration, candidate: Declaration, role: str) -> None:
    card, theirs = reference.card, _places(candidate)
    if theirs and theirs[0] in _places(reference):
        remedy = f"Give the {role} a copy of its own"
        if not card.sha256:
            sha256 = reference.weights_sha256 or sha256_of(fetch(str(reference.url), None, role))
            remedy += f", or if the file is what ships, add `sha256: {sha256}` to its card"
        raise RobustgateError(
            f"The {role} {reference.origin} and the candidate {candidate.origin} both take "
            f"{reference.weights_path or card.file}, so a new model there would be compared with "
            f"itself. {remedy}."
        )
    if card.source == candidate.card.source and not (card.weights or theirs):
        require_fixed_addresses(reference)  # both follow one branch on the hub
    factories = [(m.code, m.card.source, m.card.options) for m in (reference, candidate)]
    if reference.code and not (card.weights or theirs) and factories[0] == factories[1]:
        raise RobustgateError(
            f"The {role} {reference.origin} and the candidate {candidate.origin} both take all "
            f"from {card.source}, so a new model there would be compared with itself. Give each "
            f"card its own weights, or make the {role} a commit, as in git:main."
        )


def unpinned(part: Declaration, why: str, sha256: str | None) -> UnprovenError:
    return UnprovenError(
        f"{why}, and is not pinned. If it is the model that is meant, add `sha256: {sha256}` to "
        f"{_card_of(part)}, and give each later model a file of its own."
    )


def _card_of(part: Declaration) -> str:
    return part.origin if part.card_path else f"a card for {part.origin}"


def _places(declared: Declaration) -> list[Path | str]:
    """Where its weights are named, then each place that a link leads on to."""
    address = declared.card.file or ""
    if declared.logged:  # what is logged is never replaced
        return []
    if declared.weights_path:
        return [*link_chain(declared.root / declared.weights_path)]
    if address.startswith("file://"):
        return [*link_chain(Path(address.removeprefix("file://")))]
    return [address] if declared.url and not is_at_a_commit(address) else []
