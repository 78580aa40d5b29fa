"""The policies that `init` writes, sized for the photos that the project's params name."""

from collections import Counter
from importlib.util import find_spec
from pathlib import Path

from robustgate.data.groups import GROUP
from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import Source
from robustgate.errors import counted
from robustgate.gates.default_policies import (
    PULL_REQUEST,
    RELEASE,
    Default,
    Photos,
    default_checks,
    policy_text,
    reach,
    without_gradients,
)
from robustgate.gates.slices import categories

PR_POLICY, RELEASE_POLICY = Path("gates/pr.yaml"), Path("gates/release.yaml")
PR_IMAGES, RELEASE_IMAGES = 1000, 5000  # where the photos are not at hand


def policies(
    source: Source | None, images: int | None, *, has_gradients: bool
) -> dict[Path, tuple[str, list[str]]]:
    """By path: its text, and the sentences on what it can see."""
    few, many = Photos(PR_IMAGES), Photos(RELEASE_IMAGES)
    if source is not None:
        few = _photos(source, images)
        more = len(source.everything) / (images or len(source.everything))
        by_class = {name: round(photos * more) for name, photos in few.by_class.items()}
        many = few._replace(observations=round(few.observations * more), by_class=by_class)
    return {
        PR_POLICY: _policy(PULL_REQUEST, "pr", few, has_gradients),
        RELEASE_POLICY: _policy(RELEASE, "full", many, has_gradients),
    }


def _policy(
    defaults: tuple[Default, ...], suite: str, photos: Photos, has_gradients: bool
) -> tuple[str, list[str]]:
    chosen = list(defaults) if has_gradients else without_gradients(defaults)
    if not (can_attack := bool(find_spec("torch"))):
        chosen = [default for default in chosen if not default.metric.startswith("attack/")]
    checks = default_checks(chosen, photos)
    about = [
        f"For the {suite} suite on {counted(photos.observations, 'photo')}.",
        *reach(checks, photos),
    ]
    if not can_attack:
        about.append("It checks no attack, since those need torch, which was not installed.")
    return policy_text(checks, about), about


def _photos(source: Source, images: int | None) -> Photos:
    """Unreadable files are left for the first run to name."""
    manifest = pull_manifest(source, images, seed=0, skip_unreadable=True)
    leaders = [p for p in manifest.photos if manifest.groups.get(p.path, p.path) == p.path]
    by_class = {} if source.unlabelled else Counter(photo.label for photo in leaders)
    sliced = categories(manifest.columns)
    others = [name for name in manifest.columns if name not in (GROUP, *sliced)]
    return Photos(len(leaders), by_class, sliced, others)
