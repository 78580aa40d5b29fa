"""Do our noises hurt ResNet-18 as the originals do? Prints Markdown tables; exits 1 on a miss.

It needs the photos and reference outputs that ROBUSTGATE_TEST_DATA names.
"""

import csv
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import foolbox
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import timm
import torch
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform

import robustgate
from robustgate.noise.corruptions import CORRUPTIONS, VALIDATION

MODEL = "resnet18.a1_in1k"
FIXED = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"}
FIXED |= {"gaussian_blur", "saturate"}
PEERS = {
    "fgsm": foolbox.attacks.FGSM(),
    "pgd_linf": foolbox.attacks.LinfPGD(steps=20, rel_stepsize=3 / 40),
    "pgd_l2": foolbox.attacks.L2PGD(steps=20, rel_stepsize=3 / 40),
    "pgd_l1": foolbox.attacks.L1PGD(steps=20, rel_stepsize=3 / 40),
}


def copy_first(data: Path, count: int, folder: Path) -> list[tuple[Path, int]]:
    with (data / "data/photo-credits.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[:count]
    for row in rows:
        (folder / row["path"]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(data / "data/photos" / row["path"], folder / row["path"])
    return [(folder / row["path"], int(row["label"])) for row in rows]


def compare_corruptions(data: Path, folder: Path) -> bool:
    copy_first(data, 200, folder)
    ours = robustgate.evaluate(f"timm:{MODEL}", folder, suite="full", only="corruption/*").metrics
    reference = pq.read_table(data / "reference/paired-outcomes.parquet")
    rows = [(f"corruption/{name}", [name], 2 if name in FIXED else 4) for name in CORRUPTIONS]
    print("| Top-1 on 200 photos, % | Ours | Original generator | Allowed |\n|---|---|---|---|")
    held = True
    for group, names, allowed in [*rows, ("corruption", list(CORRUPTIONS.keys() - VALIDATION), 1)]:
        chosen = reference.filter(pc.is_in(reference["corruption"], pa.array(names)))
        theirs = 100 * pc.mean(pc.equal(chosen["resnet18"], chosen["label"])).as_py()
        mine = 100 * ours[f"{group}/top1"]
        held &= abs(mine - theirs) <= allowed
        print(f"| {group} | {mine:.1f} | {theirs:.1f} | ±{allowed} |")
    return held


def compare_attacks(data: Path, folder: Path) -> bool:
    photos = copy_first(data, 100, folder)
    only = [f"attack/{name}/*" for name in PEERS]
    ours = robustgate.evaluate(f"timm:{MODEL}", folder, suite="full", only=only)

    network = timm.create_model(MODEL, pretrained=True).eval().requires_grad_(False)
    config = resolve_model_data_config(network)
    normalise = {"mean": config["mean"], "std": config["std"], "axis": -3}
    model = foolbox.PyTorchModel(network, bounds=(0, 1), device="cpu", preprocessing=normalise)
    transform = create_transform(**config, normalize=False)
    images = torch.stack([transform(Image.open(path)) for path, _ in photos]) / 255
    labels = torch.tensor([label for _, label in photos])
    right = torch.cat([model(batch).argmax(dim=1) for batch in images.split(8)]) == labels
    batches = list(zip(images[right].split(4), labels[right].split(4), strict=True))

    print("\n| Top-1 on 100 photos, % | Ours | foolbox |\n|---|---|---|")
    torch.manual_seed(0)
    held = True
    for condition in ours.provenance.conditions[1:]:
        mine = round(100 * ours.metrics[f"{condition.name}/top1"])
        theirs = "not run: ours left none"
        if mine:
            peer = PEERS[condition.kind]
            broken = [peer(model, *batch, epsilons=condition.budget)[2] for batch in batches]
            survivors = int(np.count_nonzero(~torch.cat(broken).numpy()))
            held &= mine <= survivors + 2
            theirs = str(survivors)
        print(f"| {condition.name} | {mine} | {theirs} |", flush=True)
    return held


def main() -> int:
    if not (data := os.environ.get("ROBUSTGATE_TEST_DATA")):
        sys.exit("Set ROBUSTGATE_TEST_DATA to the folder of photos and reference outputs.")
    with TemporaryDirectory() as scratch:
        corruptions = compare_corruptions(Path(data), Path(scratch, "corruptions"))
        attacks = compare_attacks(Path(data), Path(scratch, "attacks"))
    print("\nAll within bounds." if corruptions and attacks else "\nOUT OF BOUNDS.")
    return 0 if corruptions and attacks else 1


if __name__ == "__main__":
    sys.exit(main())
