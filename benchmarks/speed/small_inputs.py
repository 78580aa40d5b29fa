"""The corruption grid for two models of 96-pixel inputs, where making the noise weighs more.

No command evaluates two models outside a project, so this file is also the script that is timed.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from robustgate.cli.startup import collect_less, put_off_pandas
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.forward_passes import batch_size
from robustgate.evaluation.photo_sets import pull_data
from robustgate.evaluation.suites import plan_suite
from robustgate.models.declarations import declare
from robustgate.models.model import Model, load_model
from robustgate.spec.run_config import RunConfig

from .figures import Figure, percentages, ratios, seconds
from .grid import GRID, bare_seconds
from .rig import Rig, timed

SIDE = 96
_CARDS = ("whole.yaml", "rounded.yaml")


def measure(rig: Rig) -> Iterator[Figure]:
    import timm
    from safetensors.torch import save_file

    folder, photos = rig.new_folder(), rig.sizes.grid
    weights = timm.create_model(rig.model, pretrained=True).state_dict()
    for name in _CARDS:
        save_file(weights, folder / f"{name}.safetensors")
        card = {"source": f"timm:{rig.model}", "weights": f"{name}.safetensors"}
        (folder / name).write_text(json.dumps(card | {"preprocess": {"size": SIDE}}))
        weights = {key: own.half().to(own.dtype) for key, own in weights.items()}
    model, _ = _load(folder)  # which exports both
    passes = len(_CARDS) * photos * (1 + 5 * len(GRID))
    batch = batch_size(RunConfig(device=rig.device), model.info.preprocess)

    ours, bare, top1 = [], [], ""
    for _ in range(rig.sizes.rounds):
        words = [folder, rig.folder_of(photos), rig.device, rig.new_folder()]
        took, top1 = timed([sys.executable, "-m", __name__, *map(str, words)])
        ours.append(took)
        bare.append(bare_seconds(rig, model.onnx, passes, batch=batch, side=SIDE))
    yield Figure(
        f"The grid on {photos} photos for two models of {SIDE} pixels, as a share of a bare loop",
        ratios(bare, ours),
        "%",
        must=0.7,
        aim=0.9,
        ours=f"{seconds(ours)}; top-1 {top1.strip()}",
        peer=f"ONNX Runtime: {seconds(bare)}",
    )


def _load(folder: Path) -> list[Model]:
    return [load_model(declare(name, folder)) for name in _CARDS]


def main(folder: str, photos: str, device: str, cache: str) -> None:
    collect_less()
    put_off_pandas()
    plans, config = plan_suite("full", GRID), RunConfig.model_validate({"device": device})
    models = dict(zip(_CARDS, _load(Path(folder)), strict=True))
    data = pull_data(photos, plans, config)
    results = Evaluator(models, data, plans, config, cache=Path(cache)).evaluate()
    print(percentages(side.metrics["corruption/top1"] for side in results.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
