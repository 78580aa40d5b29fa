"""Hybrids: the candidate, with some of its keys, weights or layers taken from the baseline."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx

from robustgate.diagnosis.alignment import Alignment, UnmixableError, align, paired_nodes
from robustgate.diagnosis.differences import Difference, find_differences
from robustgate.diagnosis.graphs import Graph, is_runtime_error, read_graphs
from robustgate.diagnosis.unfused import unfused_export
from robustgate.errors import gist
from robustgate.models.model import Model
from robustgate.models.onnx_operators import read_operators
from robustgate.spec.arrays import Batch
from robustgate.spec.cards import Preprocess
from robustgate.spec.models import ModelInfo

Swaps = frozenset[Difference]

CLASSES = "classes"
# By the name of a difference, the keys of `preprocess` that it swaps.
_KEYS = {
    **{key: (key,) for key in ("mean", "std", "channels", "size", "crop", "mode", "background")},
    "interpolation": ("interpolation", "resizer"),
}


@dataclass(frozen=True)
class Hybrids:
    """With no difference swapped, a hybrid is the candidate. With all, it is the baseline.

    An ONNX file whose twin is not the baseline has two alignments: the file with its twin, and the
    twin with the baseline. So what quantising did is told apart from what training did.
    """

    candidate: Model
    baseline: Model
    own: Graph  # the candidate's file
    differences: tuple[Difference, ...]
    alignments: tuple[Alignment, ...] = ()
    unmixable: str | None = None  # why only keys can be swapped

    def info(self, swaps: Collection[Difference]) -> ModelInfo:
        """The candidate's, with the swapped keys."""
        ours, theirs = self.candidate.info, self.baseline.info
        names = {own.name for own in swaps if own.cause == "preprocessing"}
        changes = {k: getattr(theirs.preprocess, k) for n in names for k in _KEYS.get(n, ())}
        preprocess = ours.preprocess.model_copy(update=changes)
        if len(preprocess.mean) != len(preprocess.std):
            both = {key: _three(getattr(preprocess, key)) for key in ("mean", "std")}
            preprocess = preprocess.model_copy(update=both)
        if preprocess.mode == "letterbox":
            preprocess = preprocess.model_copy(update={"crop": 1.0})
        classes = theirs.classes if CLASSES in names else ours.classes
        return ours.model_copy(update={"preprocess": preprocess, "classes": classes})

    def network(self, swaps: Collection[Difference]) -> Graph:
        """Without the swapped keys."""
        is_resized = any(own.cause == "preprocessing" and own.name == "size" for own in swaps)
        if not self.alignments or not (is_resized or any(own.alignment for own in swaps)):
            return self.own
        outer, *inner = self.alignments
        if not inner:
            return _mixed(outer, swaps)
        donor = _mixed(inner[0], swaps)
        touched = {
            name
            for own in swaps
            if own.alignment is inner[0]
            for name in (
                [pair[0] for pair in own.constants] or [inner[0].layers[own.layer].ours[0].tensor]
            )
        }
        changed = [
            at
            for at in range(1, len(outer.layers))
            if any(touched & {*node.input, *node.output} for node in outer.nodes(at)[1])
        ]
        return _mixed(outer, swaps, donor, changed)

    def graph(self, swaps: Collection[Difference], network: Graph | None = None) -> Graph:
        """With the swapped keys. A `network` takes the place of the swapped layers."""
        network = network or self.network(swaps)
        if has_their_input(swaps):
            return network
        return network.renormalised(self.candidate.info.preprocess, self.info(swaps).preprocess)

    def build(
        self, swaps: Collection[Difference], folder: Path, network: Graph | None = None
    ) -> Model:
        """Equal hybrids have equal bytes, so the row cache knows them from earlier runs."""
        graph, info = self.graph(swaps, network), self.info(swaps)
        content = graph.to_model(graph.pixels(info.preprocess.size)).SerializeToString(
            deterministic=True
        )
        sha256 = hashlib.sha256(content).hexdigest()
        (path := folder / f"{sha256}.onnx").write_bytes(content)
        update = {
            "source": f"onnx:{path.name}",
            "onnx_sha256": sha256,
            "twin": None,
            "label": "Hybrids",
        }
        return Model(info.model_copy(update=update), path, None)


def has_their_input(swaps: Collection[Difference]) -> bool:
    """Then the image is normalised as in the baseline's graph, whatever the card says."""
    return any(own.alignment and own.layer == 0 for own in swaps)


def plan_hybrids(candidate: Model, baseline: Model, images: Batch) -> Hybrids:
    """`images` are a few of the baseline's inputs, on which the two are compared layer by layer."""
    (own,) = read_graphs({"": candidate.onnx})
    hybrids = Hybrids(candidate, baseline, own, tuple(_keys(candidate.info, baseline.info)))
    if candidate.info.onnx_sha256 == baseline.info.onnx_sha256:
        return hybrids
    try:
        return _with_layers(hybrids, images)
    except UnmixableError as error:
        return replace(hybrids, unmixable=str(error))
    except Exception as error:
        if not (is_runtime_error(error) or isinstance(error, onnx.version_converter.ConvertError)):
            raise
        return replace(hybrids, unmixable=f"their graphs cannot be run as one ({gist(error)})")


def _with_layers(hybrids: Hybrids, images: Batch) -> Hybrids:
    candidate, baseline = hybrids.candidate, hybrids.baseline
    same_weights = _have_one_network(candidate, baseline)
    is_torch = candidate.info.kind != "onnx"
    # Two live modules of one class and state may still have been built with other arguments.
    is_declared = is_torch and candidate.info.kind != "live"
    if is_declared and same_weights and _size(candidate) == _size(baseline):
        return hybrids
    paired_nodes(hybrids.own, *read_graphs({"": baseline.onnx}))  # or an export would be wasted
    files, normalisation = _files(candidate, baseline)
    graphs, is_unfused = read_graphs(files), baseline.onnx not in files.values()
    alignments, differences = [], list(hybrids.differences)
    for ours, theirs in pairwise(graphs):
        is_first, has_twin = ours is graphs[0], len(graphs) > 2
        alignments.append(alignment := align(ours, theirs, images[:1]))
        found = find_differences(
            alignment,
            ours.renormalised(candidate.info.preprocess, normalisation) if is_first else ours,
            images,
            same_weights=is_first and (same_weights or has_twin),
            is_torch=is_unfused and not (is_first and has_twin),
        )
        differences += [own for own in found if is_first or own.layer]
    return replace(hybrids, differences=tuple(differences), alignments=tuple(alignments))


def _files(candidate: Model, baseline: Model) -> tuple[dict[str, Path], Preprocess]:
    """The graphs that lead from the candidate to the baseline, and how the second normalises."""
    ours, theirs, preprocess = candidate.torch, baseline.torch, baseline.info.preprocess
    files = {"": candidate.onnx, "baseline/": baseline.onnx}
    is_quantised = read_operators(baseline.onnx).is_quantised
    if ours and candidate.info.kind != "onnx":
        if theirs or _size(candidate) != _size(baseline):
            resized = candidate.info.preprocess.model_copy(update={"size": preprocess.size})
            files[""] = unfused_export(ours, resized)
        if theirs:
            preprocess = theirs.checkpoint.preprocess
            files["baseline/"] = unfused_export(theirs, preprocess)
    elif ours and theirs and not _have_one_network(candidate, baseline) and not is_quantised:
        preprocess = theirs.checkpoint.preprocess
        twin, parent = (unfused_export(own, preprocess) for own in (ours, theirs))
        files = {"": candidate.onnx, "twin/": twin, "baseline/": parent}
    return files, preprocess


def _size(model: Model) -> tuple[int, int]:
    return model.info.preprocess.size


def _have_one_network(candidate: Model, baseline: Model) -> bool:
    """Whether both are, or were made from, the same torch code and weights."""
    if candidate.torch is None or baseline.torch is None:
        return False
    facts = {"source", "weights_sha256", "weights_key", "config", "options"}
    ours, theirs = (model.torch.checkpoint for model in (candidate, baseline) if model.torch)
    same_code = (ours.code and ours.code.sha256) == (theirs.code and theirs.code.sha256)
    return same_code and ours.model_dump(include=facts) == theirs.model_dump(include=facts)


def _mixed(
    alignment: Alignment,
    swaps: Collection[Difference],
    donor: Graph | None = None,
    more_layers: Collection[int] = (),
) -> Graph:
    own = [difference for difference in swaps if difference.alignment is alignment]
    layers = {*more_layers, *(difference.layer for difference in own if not difference.constants)}
    constants = {a: alignment.theirs.constants[b] for one in own for a, b in one.constants}
    return (alignment.mix(layers, donor) if layers else alignment.ours).edited((), constants)


def _keys(ours: ModelInfo, theirs: ModelInfo) -> Iterator[Difference]:
    for name in _KEYS:
        own, other = (_shown(info.preprocess, name) for info in (ours, theirs))
        if own != other:
            yield Difference(name, "preprocessing", f"it is {own}, and the baseline's is {other}")
    if ours.classes != theirs.classes and set(ours.classes) == set(theirs.classes):
        yield Difference(CLASSES, "preprocessing", "they are not in the baseline's order")


def _shown(preprocess: Preprocess, name: str) -> str:
    value = getattr(preprocess, name)
    if name == "interpolation":
        return str(preprocess.resizer or value)
    if name in ("mean", "std"):
        value = _three(value)
    return f"[{', '.join(f'{n:g}' for n in value)}]" if isinstance(value, tuple) else str(value)


def _three(values: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(np.resize(values, 3).tolist())
