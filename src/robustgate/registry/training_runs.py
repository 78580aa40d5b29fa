"""A training's recipe and curves, as an MLflow run. Logging it again adds only what is new."""

from pathlib import Path

from mlflow.entities import Metric, Param

from robustgate.registry.mlflow_helpers import repeated_on_collision
from robustgate.registry.store import FORMAT_TAG, Store
from robustgate.spec.recipes import Training
from robustgate.spec.records import FORMAT_VERSION

TRAINING_TAG = "robustgate.training"
WEIGHTS_TAG = "weights_sha256"  # a registered version's run has a param of the same name


@repeated_on_collision
def log_training(store: Store, record: Training, name: str, card: Path) -> None:
    identity = f"{record.key}-{record.started}"
    client, query = store.client, f"tags.`{TRAINING_TAG}` = '{identity}'"
    run = next(iter(client.search_runs([store.experiment_id], query)), None)
    if run is None:
        tags = {FORMAT_TAG: str(FORMAT_VERSION), TRAINING_TAG: identity}
        run = client.create_run(store.experiment_id, tags=tags, run_name=f"train {name}")
    run_id, recipe = run.info.run_id, record.recipe
    facts = recipe.plain() | {"images": record.images, "data_sha256": record.data_sha256}
    facts |= {"learning_rate": recipe.rates["lr"], "weight_decay": recipe.rates["weight_decay"]}
    params = [Param(key, str(value)) for key, value in facts.items() if key not in run.data.params]
    logged = {metric.step for metric in client.get_metric_history(run_id, "train/loss")}
    metrics = [
        Metric(f"train/{key}", value, epoch.finished, number)
        for number, epoch in enumerate(record.epochs, start=1)
        for key, value in (("loss", epoch.loss), ("top1", epoch.top1))
        if value is not None and number not in logged
    ]
    client.log_batch(run_id, metrics, params)
    if record.weights_sha256 and run.data.tags.get(WEIGHTS_TAG) != record.weights_sha256:
        store.files(run.info.artifact_uri).log_artifact(str(card))
        client.set_terminated(run_id)
        client.set_tag(run_id, WEIGHTS_TAG, record.weights_sha256)
