"""The policies that `init` writes, sized for the photos that the project's params name."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from robustgate.data.groups import GROUP
from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import Source
from robustgate.errors import counted, listing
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

PR_POLICY, RELEASE_POLICY = Path("gates/pr.yaml"), Path("gates/release.yaml")
PR_IMAGES, RELEASE_IMAGES = 1000, 5000  # where the photos are not at hand

_MOST_VALUES, _LEAST_PHOTOS_PER_VALUE = 12, 10  # of a column that is sliced by


def policies(
    source: Source | None, images: int | None, *, has_gradients: bool
) -> dict[Path, tuple[str, list[str]]]:
    """By path: its text, and the sentences on what it can see."""
    few, many = Photos(PR_IMAGES), Photos(RELEASE_IMAGES)
    if source is not None:
        few = _photos(source, images)
        more = len(source.everything) / (images or len(source.everything))
        by_class = {name: round(photos * more) for name, photos in few.by_class.items()}
        many = Photos(round(few.observations * more), by_class, few.columns)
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
    if photos.columns:
        about.append(
            f"It slices by {listing(photos.columns, 10)}, so reports and MLflow show the values."
        )
    return policy_text(checks, about), about


def _photos(source: Source, images: int | None) -> Photos:
    """Unreadable files are left for the first run to name."""
    manifest = pull_manifest(source, images, seed=0, skip_unreadable=True)
    leaders = [p for p in manifest.photos if manifest.groups.get(p.path, p.path) == p.path]
    by_class = {} if source.unlabelled else Counter(photo.label for photo in leaders)
    return Photos(len(leaders), by_class, list(_categories(manifest.columns)))


def _categories(columns: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """Columns such as a camera or a light. Values that look like ids or addresses stay private."""
    for name, values in columns.items():
        distinct = {value.casefold() for value in values.values()}
        is_few = 1 < len(distinct) <= min(_MOST_VALUES, len(values) / _LEAST_PHOTOS_PER_VALUE)
        is_personal = re.search(
            r"\b(id|name|user|patient|person|customer|owner|email|author)s?\b",
            name.replace("_", " "),
        )
        if (
            is_few
            and name != GROUP
            and not is_personal
            and not any(re.search(r"\d{3}|@", v) for v in distinct)
        ):
            yield name
