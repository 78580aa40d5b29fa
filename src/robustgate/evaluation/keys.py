"""Cache keys: a hash of everything that a shard's rows depend on."""

from collections.abc import Sequence

from robustgate.evaluation.settings import Settings
from robustgate.evaluation.shards import Shard
from robustgate.models.model import Model, load_torch_model
from robustgate.spec.conditions import FamilyPlan
from robustgate.spec.models import ModelInfo
from robustgate.spec.params import Runtime
from robustgate.storage.files import digest
from robustgate.versions import family_version


def torch_identities(files: Model, plans: Sequence[FamilyPlan], runtime: Runtime) -> str:
    """A hash of the torch models that have a say: through gradients, or as the runtime."""
    attacks = [c for plan in plans if plan.family == "attack" for c in plan.conditions]
    surrogates = sorted({c.surrogate or "" for c in attacks} - {""})
    used: list[str | None] = [load_torch_model(card).sha256 for card in surrogates]
    if attacks or runtime == "torch":
        used.append(files.torch_sha256)
    return digest(used)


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
