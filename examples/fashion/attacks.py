"""Compare robustgate's PGD with foolbox's, and with AutoAttack, on one trained card."""

import argparse
from pathlib import Path

import foolbox
import networks
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms import Grayscale, Normalize
from torchvision.transforms.functional import resize, to_tensor

import robustgate

HERE = Path(__file__).parent
BUDGET = 8 / 255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("card")
    card, data = parser.parse_args().card, HERE / "data/test"
    results = robustgate.evaluate(card, data, images=100, suite=HERE / "attacks.yaml")
    clean = results.to_dataframe().query("condition == 'clean'")

    # The network and its inputs are made here again, so that foolbox owes nothing to robustgate.
    described = results.provenance.model
    network = getattr(networks, described.source.rpartition(":")[2])(**described.options)
    network.load_state_dict(load_file(Path(card).parent / described.weights))
    preprocess = described.preprocess
    normalise = Normalize(preprocess.mean[:1], preprocess.std[:1])
    classifier = torch.nn.Sequential(Grayscale(), normalise, network).eval()

    photos = (Image.open(data / name).convert("RGB") for name in clean["image"])
    images = torch.stack([to_tensor(resize(photo, list(preprocess.size))) for photo in photos])
    labels = torch.tensor(clean["label"].tolist())
    model = foolbox.PyTorchModel(classifier, (0, 1), "cpu")
    torch.manual_seed(0)
    attack = foolbox.attacks.LinfPGD(rel_stepsize=3 / 40, steps=20)
    *_, broken = attack(model, images, labels, epsilons=BUDGET)

    print(f"clean: {results.metrics['clean/top1']:.1%}")
    print(f"foolbox's PGD: {(~broken.numpy() & clean['right']).mean():.1%}")
    for name in ("pgd_linf", "autoattack_linf"):
        print(f"{name}: {results.metrics[f'attack/{name}/large/top1']:.1%}")


if __name__ == "__main__":
    main()
