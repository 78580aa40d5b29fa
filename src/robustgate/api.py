"""`robustgate.evaluate` and `robustgate.gate`, which work in any folder."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

from robustgate.errors import RobustgateError
from robustgate.evaluation.columns import restore_columns
from robustgate.evaluation.gallery import make_gallery
from robustgate.evaluation.to_label import TO_LABEL, read_labels, write_to_label
from robustgate.gates.gate import apply_policy
from robustgate.gates.policy import Policy, load_policy
from robustgate.gates.unlabelled import disagreements
from robustgate.gates.verdict import Verdict
from robustgate.models.declarations import declare
from robustgate.models.isolation.file_access import changed_files
from robustgate.reports import remove_reports, write_reports
from robustgate.results.results import Results
from robustgate.spec.config import validate
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.run_config import RunConfig
from robustgate.storage.cache.pruning import within_limit
from robustgate.storage.files import cache_home

if TYPE_CHECKING:
    from torch import nn
    from torch.utils.data import Dataset

Location = str | os.PathLike[str]


def evaluate(
    model: "Location | nn.Module",
    data: "Location | Dataset[Any]",
    *,
    classes: Sequence[str] | Location | None = None,
    preprocess: Mapping[str, Any] | None = None,
    out: Location | None = None,
    suite: Location = "pr",
    only: str | Sequence[str] = (),
    cache: bool = True,
    **settings: Any,
) -> Results:
    """Measure a model under a suite's conditions.

    Args:
        model: a card's path, a source such as `timm:resnet18.a1_in1k`, or a torch module, which
            is copied and left as it is.
        data: a folder with a subfolder of photos for each class, a label file, `sample` or
            another source; or a torch data set of (image, label), without normalisation.
        classes: for a module, a name for each output, or a file of them. By default, the data
            set's `classes`, or else ImageNet's.
        preprocess: for a module, the keys of a card's `preprocess`. A timm module knows its own.
        out: a folder to save the results in. Earlier results there are removed first, and
            other files of the same names are an error.
        suite: `smoke`, `pr`, `full`, or a suite file.
        only: glob patterns; other conditions are left out. `clean` always runs.
        cache: whether to reuse and keep exports and rows.
        **settings: `images`, `seed`, `device`, `runtime`, `precision`, `batch_size`, `workers`,
            `executor`, `skip_unreadable` and `unlabelled`, as in `params.yaml`.

    Returns:
        The predictions and their provenance. `metrics` has each figure by its name.

    Example:
        >>> results = evaluate("timm:resnet18.a1_in1k", "sample", suite="smoke", device="cpu")
        >>> results.metrics["clean/top1"]
    """
    # Imported here, so that `gate` loads no image library.
    from robustgate.data.labels import match_labels
    from robustgate.data.sources import open_source
    from robustgate.data.torch_data_sets import class_names, store_data_set
    from robustgate.evaluation.evaluator import Evaluator
    from robustgate.evaluation.executors import choose_device
    from robustgate.evaluation.photo_sets import pull_data
    from robustgate.evaluation.suites import plan_suite
    from robustgate.models.model import export_model

    if out is not None:
        Results.remove(out)
    patterns = (only,) if isinstance(only, str) else tuple(only)
    suite = os.fspath(suite)

    with within_limit():
        # Cheapest first, so that a mistake costs as little as it can.
        config = validate(settings, RunConfig, "evaluate")
        plans = plan_suite(suite, patterns)
        config = choose_device(config)
        stored = None if isinstance(data, str | os.PathLike) else store_data_set(data)
        source = stored.source if stored else os.fspath(cast(Location, data))
        if stored and classes is None and not isinstance(model, str | os.PathLike):
            names = class_names(data)
            classes = None if set(names or ()) <= set(imagenet_classes()) else names
        open_source(source)
        checkpoint, torch_model, onnx = pull_model(
            model, classes, preprocess, cache_home() if cache else None
        )
        if stored:
            card = declare(os.fspath(model)).card if isinstance(model, str | os.PathLike) else None
            given = card.preprocess.model_fields_set if card else preprocess or ()
            stored.require_uncropped(checkpoint.preprocess, given)
        photos = pull_data(source, plans, config)
        if not config.unlabelled:
            match_labels(photos.manifest.labels, checkpoint.classes, source, photos.manifest.empty)
        if out is not None:
            Path(out).mkdir(parents=True, exist_ok=True)

        with nullcontext(cache_home()) if cache else TemporaryDirectory() as home:
            models = {"model": export_model(checkpoint, torch_model, onnx, Path(home))}
            evaluator = Evaluator(models, photos, plans, config, cache=Path(home))
            results = evaluator.evaluate(suite, patterns)["model"]
        if out is not None:
            results.save(out)
    return results


def gate(
    candidate: Results | Location,
    baseline: Results | Location | None,
    policy: Location,
    *,
    anchor: Results | Location | None = None,
    out: Location | None = None,
    gallery: bool = True,
    share_photos: bool = False,
) -> Verdict:
    """Judge a candidate against a baseline.

    Args:
        candidate: results, or a folder that `evaluate` wrote.
        baseline: the same, or None for a policy that has thresholds only.
        policy: the policy file.
        anchor: the results of the policy's anchor, if it names one.
        out: a folder for the verdict and the reports. As in `evaluate`, only earlier ones go.
            For unlabelled photos, its `to-label.csv` is read and brought up to date.
        gallery: whether the HTML report shows the photos that flipped.
        share_photos: whether it shows them in CI too, where reports are usually uploaded.

    Returns:
        The verdict. `passed` says whether the candidate may ship, and `findings` says why.

    Example:
        >>> gate("results/new", "results/old", "gates/pr.yaml").passed
    """
    if out is not None:
        remove_reports(Path(out))  # if judging fails, an earlier pass must not be left to be read
    if not isinstance(policy, str | os.PathLike):
        raise RobustgateError(
            f"The policy is a {type(policy).__name__}. Save it as a YAML file, and give its path."
        )
    rules, origin = load_policy(Path(policy)), Path(policy).as_posix()
    ours = candidate if isinstance(candidate, Results) else Results.load(candidate)
    theirs, fixed = (
        side if side is None or isinstance(side, Results) else Results.load(side)
        for side in (baseline, anchor)
    )
    _require_anchor(rules, origin, fixed)
    ours = restore_columns(ours, rules.columns)
    references = [side for side in (theirs, fixed) if side is not None]
    to_label = Path(out, TO_LABEL) if out is not None and ours.provenance.data.unlabelled else None
    classes = {name for side in (ours, *references) for name in side.provenance.model.classes}
    labels = read_labels([to_label], classes) if to_label else {}
    verdict = apply_policy(ours, theirs, rules, origin, fixed, labels)
    if to_label and references:
        write_to_label(to_label, disagreements(ours, references), labels)
    verdict = verdict.model_copy(update={"command": _command(candidate, baseline, anchor, origin)})
    if out is not None:
        photos = make_gallery(ours, theirs, share_photos=share_photos) if gallery else ()
        write_reports(verdict, Path(out), ours, theirs, photos)
    return verdict


def pull_model(
    model: object, classes: object, preprocess: Mapping[str, Any] | None, cache: Path | None
) -> Any:
    """As `pull_checkpoint`, for whatever `evaluate` takes as a model."""
    from robustgate.models.checkpoints import pull_checkpoint

    if not isinstance(model, str | os.PathLike):
        from robustgate.models.sources.live_modules import pull_module

        return pull_module(model, classes, preprocess)
    if classes is not None or preprocess is not None:
        raise RobustgateError(
            "classes and preprocess describe a torch module. For a card or a source, "
            "put them in a card."
        )
    return pull_checkpoint(declare(os.fspath(model)), cache)


def _require_anchor(policy: Policy, origin: str, results: Results | None) -> None:
    anchor = policy.named_anchor
    if anchor is None:
        if results is not None:
            raise RobustgateError(f"{origin} names no anchor. Add one, or leave out its results.")
        return
    if results is None:
        raise RobustgateError(
            f"{origin} names the anchor {anchor}. Evaluate it as you did the candidate, and "
            "give its results with --anchor."
        )
    if anchor.startswith(("git:", "models:")):  # only a project can look these up
        return
    measured = results.provenance.model
    if measured.card_sha256 != declare(anchor).sha256 or changed_files(measured, Path()):
        raise RobustgateError(
            f"{origin} names the anchor {anchor}, but the results given are of another "
            f"card or other code, for {measured.title}. Evaluate the anchor again."
        )


def _command(
    candidate: Results | Location,
    baseline: Results | Location | None,
    anchor: Results | Location | None,
    policy: str,
) -> str | None:
    """None where results were given that have no folder."""
    words = [candidate, baseline, anchor and "--anchor", anchor, "--policy", policy]
    if any(isinstance(word, Results) for word in words):
        return None
    return shlex.join(["robustgate", "gate", *(str(w) for w in words if w), "--out", "verdict"])
