"""The record of every change of champion, and the only code that moves the alias.

MLflow cannot compare and swap an alias or a tag, but of those who create one registered model,
exactly one succeeds. So change number N is made in five steps:

1. Set a tag on the real model. Anyone may create a registered model, so without this step a user
   who may only read the real one would be refused after the change was decided.
2. Create a *claim*: a registered model that is named after N and carries the change. This decides.
3. Move the alias.
4. Copy the change to a tag of the real model.
5. Delete the claim.

Whoever finds a claim does the remaining steps, so a kill at any point loses nothing and nobody
waits. A slow process can claim N again after step 5, but by then the tag exists, and it prevails.
"""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException
from pydantic import ValidationError

from robustgate.errors import RobustgateError, suggest
from robustgate.gates.statistics import Outcome
from robustgate.registry.mlflow_helpers import (
    DENIED,
    MISSING,
    TAKEN,
    all_pages,
    ignoring,
    repeated_on_collision,
)
from robustgate.registry.store import FORMAT_TAG, Store, first_champion_steps
from robustgate.spec.params import CHAMPION
from robustgate.spec.records import FORMAT_VERSION, Document, explain
from robustgate.storage.files import digest

_CHANGE_TAG = "robustgate.change"
_CLAIM_TAG = "robustgate.claim"
# The number of a rollback, from before it is made until its command has reported it.
UNREPORTED_TAG = "robustgate.unreported_rollback"

Action = Literal["first", "promote", "force", "rollback"]


class Change(Document):
    """One move of the alias."""

    number: int
    action: Action
    version: int
    previous: int | None
    by: str
    at: datetime
    reason: str | None = None
    verdict: Outcome | None = None  # on `version`; a forced change may have none, or a failure
    reports: str | None = None  # where that verdict is kept


@dataclass(frozen=True)
class ChampionLog:
    name: str
    created: int  # tells the registered model from a deleted one of the same name
    alias: int | None
    finished: tuple[Change, ...]
    pending: Change | None  # decided, but the alias may not have moved yet
    claims: tuple[str, ...]
    unreported: str | None

    @property
    def changes(self) -> tuple[Change, ...]:
        return (*self.finished, self.pending) if self.pending else self.finished

    @property
    def champion(self) -> int | None:
        """The alias has the last word, so that moving it by hand works too."""
        return self.pending.version if self.pending else self.alias

    @property
    def champions(self) -> set[int]:
        """The present one, and all before it."""
        recorded = (number for c in self.changes for number in (c.previous, c.version))
        return set(filter(None, (self.champion, *recorded)))

    @property
    def next_number(self) -> int:
        return self.changes[-1].number + 1 if self.changes else 1

    @property
    def interrupted_rollback(self) -> Change | None:
        """The rollback that made the present champion, if its command never got to say so."""
        last = self.changes[-1] if self.changes else None
        if last is None or (last.action, last.version) != ("rollback", self.champion):
            return None
        return last if self.pending or self.unreported == str(last.number) else None

    def rollback_of(self, version: int) -> Change | None:
        """The rollback that replaced `version`, unless it has been the champion again since."""
        about = [change for change in self.changes if version in (change.version, change.previous)]
        return next(
            (c for c in about[-1:] if (c.action, c.previous) == ("rollback", version)), None
        )

    def earlier_champions(self) -> list[int]:
        """What successive rollbacks would restore."""
        stack: list[int] = []
        for change in self.changes:
            if change.previous and stack[-1:] != [change.previous]:  # the alias was moved by hand
                stack.append(change.previous)
            while change.action == "rollback" and stack and stack[-1] != change.version:
                stack.pop()
            if stack[-1:] != [change.version]:
                stack.append(change.version)
        return [version for version in reversed(stack) if version != self.champion]


def read_champion_log(store: Store, name: str) -> ChampionLog:
    """Writes nothing. Each read is at least as new as the one before, so their order matters."""
    # A claim made after its number was recorded is then always seen together with that record.
    query = f"tags.`{_CLAIM_TAG}` = '{digest(name)}'"
    claims = {
        claim.name: _parse(claim, _CHANGE_TAG)
        for claim in all_pages(store.client.search_registered_models, query)
        if _CHANGE_TAG in claim.tags  # or it was deleted half-way through the search
    }
    model = _registered_model(store, name)
    # And the alias is never older than the records, though one call may read it before the tags.
    alias = _registered_model(store, name).aliases.get(CHAMPION)

    keys = [key for key in model.tags if re.fullmatch(rf"{re.escape(_CHANGE_TAG)}\.\d+", key)]
    finished = sorted((_parse(model, key) for key in keys), key=lambda change: change.number)
    number, created = finished[-1].number + 1 if finished else 1, model.creation_timestamp
    pending = claims.get(_claim_name(name, created, number))
    unreported = model.tags.get(UNREPORTED_TAG)
    return ChampionLog(
        name, created, alias and int(alias), tuple(finished), pending, tuple(claims), unreported
    )


def make_change(store: Store, log: ChampionLog, change: Change) -> Change:
    """Make `change` the next one, unless another has been made since `log` was read.

    Returns whichever got that place. `log` must have no pending change.
    """
    set_tag(store, log.name, FORMAT_TAG, str(FORMAT_VERSION))
    failure = None
    try:
        store.client.create_registered_model(
            _claim_name(log.name, log.created, change.number),
            {_CLAIM_TAG: digest(log.name), _CHANGE_TAG: change.model_dump_json()},
            "A change of champion in progress. The next robustgate promote or rollback ends it.",
        )
    except MlflowException as error:
        failure = error
    # Only the record says who won: a claim can succeed and have its answer lost on the way.
    for recorded in finish_pending(store, read_champion_log(store, log.name)).finished:
        if recorded.number == change.number:
            return recorded
    # If the rival's claim is deleted in time, MLflow fails to look up what was in the way.
    if failure and failure.error_code not in (TAKEN, MISSING):
        raise failure
    raise RobustgateError(f"{log.name} was edited in MLflow during this command. Run it again.")


def finish_pending(store: Store, log: ChampionLog) -> ChampionLog:
    """Finish the change in progress, whoever began it, and delete the claims."""
    claims = log.claims
    while log.pending:
        _carry_out(store, log.name, log.pending)
        log = read_champion_log(store, log.name)
    for claim in claims:
        # A server may let only its maker delete a claim. One that is left has no further effect.
        with ignoring(MISSING, DENIED):
            repeated_on_collision(store.client.delete_registered_model)(claim)
    return log


@repeated_on_collision
def set_tag(store: Store, name: str, key: str, value: str | None) -> None:
    """On the registered model. None deletes the tag."""
    if value is None:
        store.client.delete_registered_model_tag(name, key)
    else:
        store.client.set_registered_model_tag(name, key, value)


@repeated_on_collision
def _carry_out(store: Store, name: str, change: Change) -> None:
    target = change
    while True:
        with ignoring(MISSING):  # a version that has been deleted since must not block the rest
            store.client.set_registered_model_alias(name, CHAMPION, str(target.version))
        # If this process was held up, it may just have undone a later change.
        latest = read_champion_log(store, name).changes[-1:]
        if not latest or latest[0].number <= target.number:
            break
        target = latest[0]
    set_tag(store, name, f"{_CHANGE_TAG}.{change.number}", change.model_dump_json())


def _claim_name(name: str, created: int, number: int) -> str:
    """Its length does not depend on `name`, and no card's name can have brackets."""
    return f"(robustgate claim {digest(name, created)[:12]}-{number})"


def _registered_model(store: Store, name: str) -> RegisteredModel:
    with ignoring(MISSING):
        return store.client.get_registered_model(name)
    models = all_pages(store.client.search_registered_models)
    known = [model.name for model in models if _CLAIM_TAG not in model.tags]
    raise RobustgateError(
        f"MLflow at {store.address} has no model named '{name}'. "
        f"{suggest(name, known) + ' ' if known else ''}{first_champion_steps(store.params_file)}"
    )


def _parse(model: RegisteredModel, key: str) -> Change:
    try:
        return Change.model_validate_json(model.tags.get(key, ""))
    except ValidationError as error:
        where = f"The tag {key} of '{model.name}' in MLflow"
        raise RobustgateError(
            f"{explain(error, where)} If it was edited by hand, restore it or delete it."
        ) from None
