"""What a factory downloads by itself, or takes from a library's cache of downloads."""

import re
from pathlib import Path

from robustgate.models.isolation.imports import download_folders

# The hub notes under refs/ what a branch or tag stood for, and needs no such note for a commit.
_HUB = re.compile(r"/(?:models|datasets|spaces)--(?P<repository>[^/]+)/(?P<kind>refs|snapshots)/")
_TORCH_HUB = re.compile(
    r"/hub/(?:checkpoints/)?(?P<name>[^/]+\.(?:pth?|ckpt|bin|safetensors|tar))$"
)
_NAMED_BY_HASH = re.compile(r"-[0-9a-f]{8,}\.")  # as torchvision's weights are


class Downloads:
    def __init__(self) -> None:
        self._moving: list[str] = []
        self._hosts: list[str] = []
        self._has_fixed = False

    @property
    def unfixed(self) -> str | None:
        """One that may give other bytes another day. Fetching a fixed one takes connections too."""
        return next(iter(self._moving or ([] if self._has_fixed else self._hosts)), None)

    def note_connection(self, address: object) -> None:
        if isinstance(address, tuple):  # not a socket in a file
            self._hosts.append(str(address[0]))

    def note_file(self, path: Path) -> None:
        if not any(map(path.is_relative_to, download_folders())):
            return
        if found := _HUB.search(path.as_posix()):
            name = found["repository"].replace("--", "/")
            is_fixed = found["kind"] == "snapshots" or name.startswith("timm/")
        elif found := _TORCH_HUB.search(path.as_posix()):
            name, is_fixed = found["name"], bool(_NAMED_BY_HASH.search(found["name"]))
        else:
            return
        self._has_fixed |= is_fixed
        if not is_fixed:
            self._moving.append(name)
