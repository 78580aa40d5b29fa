"""Cache keys: a hash of everything that a shard's rows depend on."""

from collections.abc import Sequence

from robustgate.evaluation.settings import Settings
from robustgate.evaluation.shards import Shard
from robustgate.models.checkpoints import Weights, pull_checkpoint
from robustgate.models.declarations import declare
from robustgate.models.model import Model
from robustgate.spec.conditions import FamilyPlan
from robustgate.spec.models import Checkpoint, ModelInfo
from robustgate.spec.params import Runtime
from robustgate.storage.files import digest
from robustgate.versions import family_version


def torch_identities(files: Model, plans: Sequence[FamilyPlan], runtime: Runtime) -> str:
    """A hash of the torch models that have a say: through gradients, or as the runtime."""
    attacks = [c for plan in plans if plan.family == "attack" for c in plan.conditions]
    surrogates = sorted({c.surrogate or "" for c in attacks} - {""})
    pulls = [pull_checkpoint(declare(card)) for card in surrogates]
    used = [(checkpoint, pulled.weights) for checkpoint, pulled in pulls]
    if attacks or runtime == "torch":
        used.append((files.info, files.weights))
    return digest([_identity(model.torch_model, weights) for model, weights in used])


def _identity(checkpoint: Checkpoint | None, weights: Weights) -> str | None:
    if checkpoint is None:
        return None
    facts = {"source", "weights_sha256", "weights_key", "preprocess", "config", "options"}
    hashed = checkpoint.model_dump(mode="json", include=facts)
    if not checkpoint.runs_own_code:
        return digest(hashed)
    from robustgate.models.network import behaviour_hash

    return digest(
        hashed, checkpoint.code and checkpoint.code.sha256, behaviour_hash(checkpoint, weights)
    )


def shard_key(shard: Shard, model: ModelInfo, torch_models: str, settings: Settings) -> str:
    conditions = {c.name: c for task in shard.tasks for c in task.conditions}.values()
    tasks = [
        (task.image, task.photo.sha256, task.label, [c.name for c in task.conditions])
        for task in shard.tasks
    ]
    return digest(
        model.fingerprint,
        torch_models if shard.family == "attack" or settings.runtime == "torch" else None,
        (tasks, shard.classes, [condition.unlocated().digest() for condition in conditions]),
        (settings.seed, settings.runtime, settings.device, settings.precision),
        # Attacks amplify rounding, and torch's rounding depends on the batch.
        settings.batch(model.preprocess) if shard.family == "attack" else None,
        family_version(shard.family),
    )
