"""Twenty planted causes and twenty harmless changes, in small models trained on the clothing set.

A planted cause comes with harmless changes, so that naming whatever differs does not find it.
"""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import timm
import torch
from onnx import helper, numpy_helper
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file

import robustgate
from robustgate import Explanation
from robustgate.models.model import load_model
from robustgate.reports.markup import markdown_table

NETWORKS = ("test_resnet", "test_efficientnet")
SIDE, EPOCHS = 48, 12
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SUITE = {
    "canvas": SIDE,
    "corruption": {"names": ["contrast", "gaussian_noise", "brightness"], "severities": [1, 2]},
}


@dataclass
class Copy:
    """A baseline that is being changed."""

    folder: Path
    network: str
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.baseline = self.folder / f"{self.network}.yaml"
        self.card = json.loads(self.baseline.read_text())
        self.weights = load_file(self.folder / self.card["weights"])
        self.proto: onnx.ModelProto | None = None

    @property
    def kernels(self) -> list[str]:
        return [name for name, tensor in self.weights.items() if tensor.ndim == 4]

    def pick(self, choices: list[Any]) -> Any:
        return choices[self.rng.integers(len(choices))]

    def noise(self, like: torch.Tensor) -> torch.Tensor:
        return torch.tensor(self.rng.standard_normal(like.shape), dtype=like.dtype)

    def exported(self) -> onnx.GraphProto:
        """The baseline's file, with every name replaced, as another exporter would."""
        self.proto = onnx.load(load_model(str(self.baseline)).onnx)
        graph, names = self.proto.graph, dict[str, str]()
        del graph.value_info[:]
        for entry in (*graph.initializer, *graph.input, *graph.output):
            entry.name = names.setdefault(entry.name, f"t{len(names)}")
        for number, node in enumerate(graph.node):
            node.name = f"n{number}"
            for own in (node.input, node.output):
                own[:] = [name and names.setdefault(name, f"t{len(names)}") for name in own]
        return graph

    def write(self, name: str) -> Path:
        if self.proto:
            onnx.save(self.proto, self.folder / f"{name}.onnx")
            card = {"source": f"onnx:{name}.onnx", "twin": self.baseline.name}
        else:
            save_file(self.weights, self.folder / f"{name}.safetensors")
            card = self.card | {"weights": f"{name}.safetensors"}
        (path := self.folder / f"{name}.yaml").write_text(json.dumps(card))
        return path


class Planted(NamedTuple):
    cause: str
    names: tuple[str, ...] = ()  # any of which is right, as the first part


Change = Callable[[Copy], Planted]
NONE = Planted("none")


def rounded(dtype: torch.dtype) -> Change:
    def change(copy: Copy) -> Planted:
        for tensor in (own for own in copy.weights.values() if own.is_floating_point()):
            tensor.copy_(tensor.to(dtype))
        return NONE

    return change


def jittered(copy: Copy) -> Planted:
    for kernel in (copy.weights[name] for name in copy.kernels):
        kernel *= 1 + 0.01 * copy.noise(kernel)
    return NONE


def lightly_pruned(copy: Copy) -> Planted:
    for kernel in (copy.weights[name] for name in copy.kernels):
        kernel[kernel.abs() < kernel.abs().quantile(0.03)] = 0
    return NONE


def keys(cause: str = "preprocessing", **changes: object) -> Change:
    def change(copy: Copy) -> Planted:
        copy.card["preprocess"] |= changes
        return Planted(cause, tuple(changes))

    return change


def renamed(copy: Copy) -> Planted:
    copy.exported()
    return NONE


def nudged(copy: Copy) -> Planted:
    """An export whose every kernel is off in the third digit."""
    for tensor in (
        own for own in copy.exported().initializer if len(own.dims) == 4 and own.dims[0] > 1
    ):
        values = numpy_helper.to_array(tensor)
        values = values * (1 + 0.003 * copy.rng.standard_normal(values.shape))
        tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))
    return NONE


def damaged(copy: Copy) -> Planted:
    """One convolution gets noise of twice its own spread. Squeeze-and-excite ones are spared."""
    name = copy.pick([own for own in copy.kernels if ".se." not in own])
    copy.weights[name] += 2 * copy.weights[name].std() * copy.noise(copy.weights[name])
    return Planted("weights", (name.removesuffix(".weight"),))


def stale(everywhere: bool) -> Change:
    def change(copy: Copy) -> Planted:
        norms = [
            name.removesuffix(".running_var") for name in copy.weights if "running_var" in name
        ]
        chosen, drift = (norms, 0.3) if everywhere else ([copy.pick(norms)], 1.5)
        for norm in chosen:
            mean, variance = (copy.weights[f"{norm}.running_{own}"] for own in ("mean", "var"))
            mean += drift * variance.sqrt() * copy.noise(mean)
            variance *= (drift * copy.noise(variance)).exp()
        return Planted("weights", (*chosen, *["batch-norm statistics"] * everywhere))

    return change


def wrong_activation(copy: Copy) -> Planted:
    nudged(copy)
    assert copy.proto is not None
    # A SiLU is a Sigmoid that is multiplied by its own input. One after a pooling is a gate.
    graph = copy.proto.graph
    inputs = {tuple(sorted(node.input)) for node in graph.node if node.op_type == "Mul"}
    silus = [n for n in graph.node if tuple(sorted([*n.input, *n.output])) in inputs]
    node = copy.pick([own for own in graph.node if own.op_type == "Relu"] or silus[:2] + silus[-2:])
    node.op_type = "Identity" if node.op_type == "Relu" else "Tanh"
    return Planted("graph", (node.name,))


def wrong_padding(copy: Copy) -> Planted:
    """A dilation that the exporter made up, with the padding that keeps the shape."""
    nudged(copy)
    assert copy.proto is not None
    padded = [
        node
        for node in copy.proto.graph.node
        if node.op_type == "Conv" and helper.get_node_attr_value(node, "pads") == [1] * 4
    ]
    node = copy.pick(padded)
    for attribute in (own for own in node.attribute if own.name in ("pads", "dilations")):
        attribute.ints[:] = [4] * len(attribute.ints)
    return Planted("graph", (node.name,))


def disguised(change: Change) -> Change:
    """Every weight and one key differ too."""

    def both(copy: Copy) -> Planted:
        rounded(torch.bfloat16)(copy)
        keys(interpolation="bicubic")(copy)
        return change(copy)

    return both


# Each is made in both networks.
PLANTED: list[tuple[str, Change]] = [
    *[("a damaged convolution", disguised(damaged))] * 3,
    ("one stale batch norm", disguised(stale(everywhere=False))),
    ("all batch norms stale", disguised(stale(everywhere=True))),
    ("a mean of 0", disguised(keys(mean=[0, 0, 0]))),
    ("half the size", disguised(keys(size=SIDE // 2))),
    ("BGR", disguised(keys(channels="bgr"))),
    ("an export with a wrong activation", wrong_activation),
    ("an export with a wrong dilation", wrong_padding),
]
HARMLESS: list[tuple[str, Change]] = [
    ("rounded to float16", rounded(torch.float16)),
    ("rounded to bfloat16", rounded(torch.bfloat16)),
    *[("1% of noise on each weight", jittered)] * 2,
    ("3% pruned", lightly_pruned),
    ("bicubic for bilinear", keys("none", interpolation="bicubic")),
    ("the mean to two digits", keys("none", mean=[0.49, 0.46, 0.41])),
    ("a crop of 0.98", keys("none", crop=0.98)),
    ("an export with other names", renamed),
    ("an export with 0.3% of noise", nudged),
]


def main(data: Path, folder: Path, seed: int) -> None:
    prepare(data / "clothing", folder)
    for title, changes in (("planted", PLANTED), ("harmless", HARMLESS)):
        cases = [(network, *change) for network in NETWORKS for change in changes]
        rows = [
            row(folder, f"{title}-{seed}-{number}", [seed, number], *case)
            for number, case in enumerate(cases)
        ]
        header = ["Network", "Change", "Planted", "Named first", "Right", "Loss", "Share", "Passes"]
        print(markdown_table(header, rows, words=5))
        print(f"\n{sum(own[4] == 'yes' for own in rows)} of {len(rows)} {title} are right.\n")


def row(
    folder: Path, name: str, seed: list[int], network: str, what: str, change: Change
) -> list[str]:
    copy = Copy(folder, network, np.random.default_rng(seed))
    planted, kept = change(copy), folder / name / "explanation.json"
    if not kept.is_file():
        models = copy.write(name), copy.baseline
        options: dict[str, Any] = {
            "suite": folder / "suite.yaml",
            "gallery": False,
            "device": "cpu",
        }
        robustgate.explain(*models, folder / "photos", out=kept.parent, **options)
    found = Explanation.read(kept, "Delete it.")
    first = found.parts[0] if found.parts else None
    is_right = found.cause == planted.cause and (
        found.cause == "none" or (first is not None and first.name in planted.names)
    )
    return [
        network,
        what,
        planted.names[-1] if planted.cause != "none" else "",
        f"{found.cause}: {first.name}" if first else found.cause,
        "yes" if is_right else "no",
        f"{found.loss.lost * 100:z.1f}",
        f"{first.recovered:.0%}" if first else "",
        f"{found.passes:,}",
    ]


def prepare(clothing: Path, folder: Path) -> None:
    """The photos that were not trained on, the suite and the baselines."""
    for part in ("validation", "test"):
        shutil.copytree(clothing / part, folder / "photos", dirs_exist_ok=True)
    (folder / "suite.yaml").write_text(json.dumps(SUITE))
    classes = sorted(path.name for path in (clothing / "train").iterdir())
    for network in (own for own in NETWORKS if not (folder / f"{own}.yaml").is_file()):
        save_file(trained(network, clothing / "train", classes), folder / f"{network}.safetensors")
        preprocess = {
            "size": SIDE,
            "crop": 1,
            "interpolation": "bilinear",
            "mean": MEAN,
            "std": STD,
        }
        card = {"source": f"timm:{network}", "weights": f"{network}.safetensors"}
        card_text = json.dumps(card | {"classes": classes, "preprocess": preprocess})
        (folder / f"{network}.yaml").write_text(card_text)


def trained(network: str, photos: Path, classes: list[str]) -> dict[str, torch.Tensor]:
    paths = sorted(photos.glob("*/*"))
    fitted = (ImageOps.fit(Image.open(own).convert("RGB"), (SIDE, SIDE)) for own in paths)
    pixels = np.stack([np.asarray(image) for image in fitted])
    images = torch.tensor((pixels / 255 - MEAN) / STD, dtype=torch.float32).permute(0, 3, 1, 2)
    labels = torch.tensor([classes.index(path.parent.name) for path in paths])
    torch.manual_seed(0)
    model = timm.create_model(network, num_classes=len(classes))
    batches = [own for _ in range(EPOCHS) for own in torch.randperm(len(paths)).split(64)]
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=len(batches))
    for step, batch in enumerate(batches):
        shown = images[batch].flip(3) if step % 2 else images[batch]
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(shown), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    return {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
