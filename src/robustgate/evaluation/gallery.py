"""The report's gallery: photos that flipped, made again from the files that were measured.

The image libraries are imported only once there is a photo to show, so that judging stays light.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from robustgate.errors import RobustgateError, gist
from robustgate.results.flips import Flip, choose_flips, pairs
from robustgate.results.gallery import Gallery, Panel, Picture
from robustgate.results.provenance import DataSummary, Provenance
from robustgate.results.results import Results
from robustgate.spec.conditions import Condition

if TYPE_CHECKING:
    from robustgate.data.manifest import Photo
    from robustgate.data.sources import Source

# Attacks are absent because their examples are not stored, and sequences because they are judged
# on steadiness, not on right and wrong.
_MOST_SHOWN = {"clean": 6, "corruption": 12, "system": 6, "dataset": 6}
_LONGEST_SIDE = 224  # the standard canvas: shrinking it would smooth the noise away

# Most systems set the first. The rest are GitHub's, Azure's, Jenkins's, TeamCity's, CodeBuild's
# and Bamboo's.
CI_VARIABLES = (
    *("CI", "GITHUB_ACTIONS", "TF_BUILD", "JENKINS_URL"),
    *("TEAMCITY_VERSION", "CODEBUILD_BUILD_ID", "bamboo_buildKey"),
)
_NOT_SHARED = (
    "The photos are left out of a report that is made in CI or for MLflow. To see them, run the "
    "command below on your own machine. To show them here, set share_photos (--share-photos)."
)

# A source's root, and its photos by path.
_Files = tuple[Path, dict[str, "Photo"]]


def make_gallery(
    candidate: Results,
    baseline: Results | None,
    opener: "Callable[..., Source] | None" = None,
    *,
    for_upload: bool = False,
    share_photos: bool = False,
) -> Gallery:
    """A few negative flips of each family. Where they cannot be shown, the panel says why.

    `opener` is `open_source`, for the folder that a source's path starts from. A report that is
    `for_upload`, as any in CI may be, gets only the counts unless the user chose to `share_photos`.
    """
    if baseline is None:
        return ()
    maker = _InputMaker(candidate.provenance, opener)
    withheld = (for_upload or _in_ci()) and not share_photos
    panels, shown = [], set[str]()
    for family, most in _MOST_SHOWN.items():
        if among := pairs(candidate, baseline, family):
            flips = choose_flips(candidate, among, most, shown)
            shown |= {flip.image for flip in flips}
            flipped = sum(int(pair.flipped.sum()) for pair in among)
            answers = sum(len(pair.ours.photo) for pair in among)
            panel = Panel(family, flipped, answers)
            if withheld and flips:
                panels.append(replace(panel, missing=_NOT_SHARED))
            else:
                panels.append(maker.fill(panel, flips))
    return tuple(panels)


def _in_ci() -> bool:
    return any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in CI_VARIABLES)


class _InputMaker:
    """Remakes inputs. Each set of photos is checked once, whether or not it turns out usable."""

    def __init__(self, provenance: Provenance, opener: "Callable[..., Source] | None") -> None:
        self._provenance, self._opener = provenance, opener
        self._files: dict[str, _Files] = {}
        self._faults: dict[str, str] = {}

    def fill(self, panel: Panel, flips: Sequence[Flip]) -> Panel:
        pictures, faults = [], set()
        for flip in flips:
            summary = self._provenance.photos_of(flip.condition)
            if summary.sha256 not in self._faults:
                try:
                    pictures.append(Picture(flip, self._remake(flip, summary)))
                    continue
                except Exception as error:  # no picture is worth losing the verdict for
                    self._faults[summary.sha256] = _explained(error, summary)
            faults.add(self._faults[summary.sha256])
        return replace(panel, pictures=tuple(pictures), missing=" ".join(sorted(faults)) or None)

    def _remake(self, flip: Flip, summary: DataSummary) -> bytes:
        from PIL import Image

        from robustgate.evaluation.inputs import frames_of
        from robustgate.versions import NOISE_VERSION

        provenance, condition = self._provenance, flip.condition
        if provenance.noise_version != NOISE_VERSION:
            raise RobustgateError("they were measured by a robustgate that made different noise")
        if summary.sha256 not in self._files:
            self._files[summary.sha256] = self._open(condition, summary)
        root, photos = self._files[summary.sha256]
        content = photos[_folder(condition) + flip.image].read(root)
        (pixels,) = frames_of(content, condition, provenance.model.preprocess, provenance.seed)
        image = Image.fromarray(pixels)
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        image.save(jpeg := BytesIO(), "JPEG", quality=80, subsampling=0)
        return jpeg.getvalue()

    def _open(self, condition: Condition, summary: DataSummary) -> _Files:
        """Results keep one hash for all of a set's photos, so all are hashed to vouch for a few."""
        from robustgate.data.manifest import pull_manifest
        from robustgate.data.sources import open_source
        from robustgate.evaluation.photo_sets import pull_sets
        from robustgate.spec.run_config import RunConfig

        seed, skipping = self._provenance.seed, bool(summary.skipped)
        opener = partial(self._opener or open_source, offline=True)
        source = opener(summary.source)
        (plan,) = (plan for plan in self._provenance.families if plan.family == condition.family)
        if plan.family == "dataset":
            plan = plan.model_copy(update={"conditions": (condition,)})
        if condition.source:
            images = _asked_for(condition, summary)
            config = RunConfig(images=images, seed=seed, skip_unreadable=skipping)
            (found,) = pull_sets(plan, config, opener, decode=False)
            now, photos = found.summary, [entry.photo for entry in found.entries]
        else:
            manifest = pull_manifest(
                source, summary.images, seed, decode=False, skip_unreadable=skipping
            )
            now, photos = manifest.summary(), list(manifest.photos)
        if now.sha256 != summary.sha256:
            raise RobustgateError("they have changed since they were measured")
        return source.files.root, {photo.path: photo for photo in photos}


def _folder(condition: Condition) -> str:
    """Released ImageNet-C has a copy of every photo in each condition's folder."""
    released = condition.family == "corruption" and condition.source
    return f"{condition.kind}/{condition.level}/" if released else ""


def _asked_for(condition: Condition, summary: DataSummary) -> int:
    """In a released set, a photo with a skipped file was dropped and not replaced."""
    dropped = {file.path.split("/", 2)[2] for file in summary.skipped if _folder(condition)}
    return summary.images + len(dropped)


def _explained(error: Exception, summary: DataSummary) -> str:
    # An error's remedy is for someone who is evaluating, so only its cause is kept.
    cause = gist(error).partition(". ")[0]
    if not isinstance(error, RobustgateError):
        cause = f"{type(error).__name__}: {cause}"
    return f"The photos from {summary.source} are not shown ({cause})."
