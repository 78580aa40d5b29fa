"""The repair of the int8 ResNet-18 beside two other tools', with about as many float nodes.

The tools use only search photos, and all are scored on the held-out ones.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import qdq_loss_debug

import robustgate
from benchmarks.changes.models import RESNET, Task, static_int8
from robustgate import Explanation
from robustgate.diagnosis.diagnose import Diagnosis
from robustgate.diagnosis.experiment import Experiment
from robustgate.diagnosis.focus import Focus
from robustgate.diagnosis.graphs import Graph
from robustgate.diagnosis.shares import share_of
from robustgate.evaluation.cells import Cell
from robustgate.evaluation.photo_sets import pull_data
from robustgate.evaluation.suites import plan_suite
from robustgate.models.model import load_model
from robustgate.models.runtime import onnx_scorer
from robustgate.reports.markup import markdown_table
from robustgate.spec.conditions import CLEAN
from robustgate.spec.run_config import RunConfig

CONTRAST = "corruption/contrast/*"
COUNTED = ("Conv", "Add", "Gemm")
RANKING_PHOTOS, VALIDATION_PHOTOS = 32, 250


class Comparison:
    def __init__(self, folder: Path, photos: Path) -> None:
        self.folder = folder
        self.models = {n: load_model(f"{n}.yaml", folder) for n in ("int8", "baseline")}
        plans, config = plan_suite("pr", [CONTRAST]), RunConfig(device="cpu")
        data = pull_data(str(photos), plans, config)
        self.experiment = Experiment(
            self.models["int8"], self.models["baseline"], data, plans, config
        )
        self.diagnosis = Diagnosis(self.experiment, Focus(self.experiment, plans[1].conditions))

    @cached_property
    def parent(self) -> Path:
        """The float file, with the input that a quantiser would be given."""
        graph = Graph.of(onnx.load(self.models["baseline"].onnx))
        first = next(node for node in graph.nodes_for([graph.output]) if graph.weights(node))
        entry = graph.pixels((224, 224))
        entry.name = first.input[0]
        onnx.save(graph.to_model(entry), path := self.folder / "parent.onnx")
        quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
        return path

    def feeds(self, count: int, *, noisy: bool) -> list[tuple[dict[str, Any], int]]:
        """A normalised input and its label, for each of the first search photos."""
        by_photo: dict[str, list[Cell]] = {}
        for cell in self.diagnosis.focus.search.cells:
            by_photo.setdefault(cell.image.name, []).append(cell)
        cells = [own[at % len(own)] for at, own in enumerate(list(by_photo.values())[:count])]
        cells = cells if noisy else [Cell(cell.image, CLEAN) for cell in cells]
        info, name = self.models["baseline"].info, onnx.load(self.parent).graph.input[0].name
        mean, std = (
            np.array(own, np.float32).reshape(3, 1, 1)
            for own in (info.preprocess.mean, info.preprocess.std)
        )
        images = (self.experiment.inputs(cells, self.models["baseline"], runs=0) - mean) / std
        labels = [info.classes.index(cell.image.photo.label) for cell in cells]
        return [({name: image[None]}, label) for image, label in zip(images, labels, strict=True)]

    def card(self, name: str) -> None:
        card = json.loads((self.folder / "int8.yaml").read_text())
        (self.folder / f"{name}.yaml").write_text(
            json.dumps(card | {"source": f"onnx:{name}.onnx"})
        )

    def row(self, title: str, card: str, speed: float) -> list[str]:
        model, experiment = load_model(card, self.folder), self.experiment
        noisy = self.diagnosis.focus.held_out
        clean = self.diagnosis.focus.when_clean(noisy)
        scores = [experiment.scores({card: lambda _: model}, own)[card] for own in (noisy, clean)]
        gains = self.diagnosis.gains(scores[0], noisy)
        share = share_of(title, gains, self.diagnosis.losses(noisy))
        return [
            title,
            str(float_nodes(model.onnx)),
            f"{scores[1].mean():.1%}",
            f"{scores[0].mean():.1%}",
            f"{share.recovered:z.0%} ({share.lower:z.0%} to {share.upper:z.0%})",
            f"{model.onnx.stat().st_size / self.models['int8'].onnx.stat().st_size:.2f}",
            f"{speed:.2f}",
        ]


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Sequence[tuple[dict[str, Any], int]]) -> None:
        self._feeds = (feed for feed, _ in feeds)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def float_nodes(path: Path) -> int:
    """The convolutions, sums and linear layers with an operand that is not quantised."""
    graph = Graph.of(onnx.load(path))
    made_by = {name: node.op_type for name, node in graph.makers.items()}
    return sum(
        any(made_by.get(name) != "DequantizeLinear" for name in node.input[:2])
        for node in graph.nodes_for([graph.output])
        if node.op_type in COUNTED and graph.depths.get(node.output[0])
    )


def by_quantisation_error(comparison: Comparison, name: str, count: int, *, noisy: bool) -> None:
    """ONNX Runtime's debugger ranks the activations. The worst ones' nodes stay in float."""
    parent, target = comparison.parent, comparison.folder / f"{name}.onnx"
    calibration = comparison.feeds(RANKING_PHOTOS, noisy=False)
    options = {"per_channel": True, "reduce_range": True}
    options |= {"activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(parent, target, Reader(calibration), **options)
    activations = []
    for path in (target, parent):
        qdq_loss_debug.modify_model_output_intermediate_tensors(
            path, tapped := target.with_suffix(".tapped")
        )
        feeds = Reader(comparison.feeds(RANKING_PHOTOS, noisy=noisy))
        activations.append(qdq_loss_debug.collect_activations(str(tapped), feeds))
    errors = qdq_loss_debug.compute_activation_error(
        qdq_loss_debug.create_activation_matching(*activations)
    )
    worst = sorted(errors, key=lambda tensor: errors[tensor]["qdq_err"])  # in decibels
    ranked = list(dict.fromkeys(_responsible(Graph.of(onnx.load(parent)), worst)))
    # A sum that is left out may still have quantised operands, and then does not count.
    for nodes in (ranked[:end] for end in range(count, len(ranked) + 1)):
        quantization.quantize_static(
            parent, target, Reader(calibration), nodes_to_exclude=nodes, **options
        )
        if float_nodes(target) >= count:
            break
    print(f"{name} keeps {nodes} in float", file=sys.stderr)
    comparison.card(name)


def _responsible(graph: Graph, tensors: Sequence[str]) -> Iterator[str]:
    """For each tensor, the last counted node before it."""
    for tensor in tensors:
        counted = [node.name for node in graph.nodes_for([tensor]) if node.op_type in COUNTED]
        yield from counted[-1:]


def with_nncf(comparison: Comparison, name: str, count: int, *, noisy: bool) -> None:
    """It gets an iteration for each node, though one may revert several. It stops at a 1% drop."""
    # It starts its telemetry client as it is imported, and reads NNCF_CI only afterwards.
    os.environ["NNCF_CI"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import nncf

    feeds, target = (
        comparison.feeds(VALIDATION_PHOTOS, noisy=noisy),
        comparison.folder / f"{name}.onnx",
    )

    def validate(model: onnx.ModelProto, items: Any) -> tuple[float, list[float]]:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), providers=["CPUExecutionProvider"]
        )
        right = [float(session.run(None, feed)[0].argmax() == label) for feed, label in items]
        return statistics.mean(right), right

    restorer = nncf.AdvancedAccuracyRestorerParameters(
        max_num_iterations=count, ranking_subset_size=RANKING_PHOTOS, num_ranking_workers=1
    )
    model = nncf.quantize_with_accuracy_control(
        onnx.load(comparison.parent),
        nncf.Dataset(comparison.feeds(RANKING_PHOTOS, noisy=False), lambda item: item[0]),
        nncf.Dataset(feeds, lambda item: item[0]),
        validate,
        subset_size=RANKING_PHOTOS,
        advanced_accuracy_restorer_parameters=restorer,
    )
    onnx.save(model, target)
    comparison.card(name)


def speeds(files: Sequence[Path]) -> list[float]:
    """As multiples of the first's. They take turns, so that a busy machine slows them alike."""
    batch = np.random.default_rng(0).random((8, 3, 224, 224), np.float32)
    scorers, seconds = [onnx_scorer(path, "cpu") for path in files], []
    for score in scorers * 21:
        start = time.perf_counter()
        score(batch)
        seconds.append(time.perf_counter() - start)
    medians = np.median(np.reshape(seconds, (-1, len(files)))[1:], axis=0)
    print(f"The int8 file scores {8 / medians[0]:.0f} images a second", file=sys.stderr)
    return list(medians[0] / medians)


def repaired(folder: Path, photos: Path) -> Explanation:
    """With an empty cache, so that the time includes the exports and every pass."""
    if not (kept := folder / "explain/explanation.json").is_file():
        with TemporaryDirectory() as cache, patch.dict(os.environ, ROBUSTGATE_CACHE=cache):
            start, models = time.perf_counter(), (folder / "int8.yaml", folder / "baseline.yaml")
            robustgate.explain(
                *models, photos, only=CONTRAST, repair=True, out=kept.parent, device="cpu"
            )
            print(f"Explaining and repairing took {time.perf_counter() - start:.0f} s")
    return Explanation.read(kept, "Delete it.")


def main(data: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    task = Task(folder, data.parent)
    if not (folder / "int8.yaml").is_file():
        preprocess = load_model(f"timm:{RESNET}").info.preprocess.plain()
        task.write("baseline", {"source": f"timm:{RESNET}", "preprocess": preprocess})
        static_int8(task, "int8")
    explanation = repaired(folder, data / "photos")
    comparison = Comparison(folder, data / "photos")
    count = sum(len(part.members) for part in explanation.parts)
    cards = {"int8": "int8.yaml", "float": "baseline.yaml", "robustgate": "explain/repaired.yaml"}
    tools = {
        "ONNX Runtime": by_quantisation_error,
        **({"NNCF": with_nncf} if find_spec("nncf") else {}),
    }
    for tool, make in tools.items():
        for photos in ("clean", "low-contrast"):
            name = f"{tool}-{photos}".lower().replace(" ", "-")
            if not (folder / f"{name}.yaml").is_file():
                make(comparison, name, count, noisy=photos != "clean")
            cards[f"{tool}, on {photos} photos"] = f"{name}.yaml"
    relative = speeds([load_model(card, folder).onnx for card in cards.values()])
    rows = [comparison.row(*own, speed) for own, speed in zip(cards.items(), relative, strict=True)]
    header = ["File", "Float nodes", "Clean", "Contrast", "Recovered", "Size", "Speed"]
    print(markdown_table(header, rows, words=1))
