"""Compare robustgate's PGD with foolbox's, and with AutoAttack, on one trained card."""

import argparse
from pathlib import Path

import foolbox
import numpy as np
import torch
from PIL import Image

import robustgate
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import declare
from robustgate.models.isolation.remote_network import RemoteNetwork
from robustgate.models.preprocess import clean_input, to_batch

HERE = Path(__file__).parent
BUDGET = 8 / 255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("card")
    card, data = parser.parse_args().card, HERE / "data/test"
    results = robustgate.evaluate(card, data, images=100, suite=HERE / "attacks.yaml")
    clean = results.to_dataframe().query("condition == 'clean'")

    checkpoint, torch_model, _ = pull_checkpoint(declare(card))
    photos = (np.asarray(Image.open(data / name).convert("RGB")) for name in clean["image"])
    images = torch.from_numpy(to_batch([clean_input(p, checkpoint.preprocess) for p in photos]))
    labels = torch.tensor(clean["label"].tolist())
    model = foolbox.PyTorchModel(RemoteNetwork(torch_model).eval(), (0, 1), "cpu")
    torch.manual_seed(0)
    attack = foolbox.attacks.LinfPGD(rel_stepsize=3 / 40, steps=20)
    *_, broken = attack(model, images, labels, epsilons=BUDGET)

    print(f"clean: {results.metrics['clean/top1']:.1%}")
    print(f"foolbox's PGD: {(~broken.numpy() & clean['right']).mean():.1%}")
    for name in ("pgd_linf", "autoattack_linf"):
        print(f"{name}: {results.metrics[f'attack/{name}/large/top1']:.1%}")


if __name__ == "__main__":
    main()
