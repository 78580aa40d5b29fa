"""Copies of remote files in the cache, fetched again when their originals change."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from robustgate.data import limits
from robustgate.data.archives import Archives
from robustgate.data.remotes import Remote
from robustgate.progress import show_progress
from robustgate.storage.cache.writing import is_intact
from robustgate.storage.files import write_json


@dataclass(frozen=True)
class RemoteFolder:
    remote: Remote

    @property
    def root(self) -> Path:
        return self.remote.home() / "files"

    def paths(self, under: str = "") -> list[str]:
        return self.remote.remembered(f"paths {under}", lambda: self.remote.paths(under))

    def stamps(self, paths: Collection[str]) -> dict[str, str]:
        def stamp(path: str) -> str | None:
            try:
                return self.remote.stamp(path)
            except FileNotFoundError:
                return None

        found = zip(paths, self.remote.each(stamp, paths), strict=True)
        return {path: stamp for path, stamp in found if stamp}

    def copy(self, paths: Collection[str]) -> None:
        with show_progress(f"Fetching from {self.remote.shown()}", len(paths)) as advance:

            def copy(path: str) -> None:
                try:
                    self.remote.copy(path, self.root / path, limits.MAX_FILE_BYTES)
                except FileNotFoundError:
                    with suppress(FileNotFoundError):
                        (self.root / path).unlink()
                advance(1)

            self.remote.each(copy, paths)


@dataclass(frozen=True)
class Mirror:
    """Only `refresh` asks about files that are here, so later stages need no network."""

    origin: RemoteFolder | Archives
    offline: bool

    @property
    def root(self) -> Path:
        return self.origin.root

    def paths(self, under: str = "") -> list[str]:
        return self.origin.paths(under)

    def fetch(self, paths: Collection[str]) -> None:
        if missing := [path for path in paths if not (self.root / path).exists()]:
            self.refresh(missing)

    def refresh(self, paths: Collection[str]) -> None:
        if self.offline and all((self.root / path).exists() for path in paths):
            return
        current = self.origin.stamps(paths)
        ledger = self.root.with_suffix(".stamps.json")
        ledger.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(ledger.with_suffix(".lock")):
            held: dict[str, str] = {}
            with suppress(FileNotFoundError, ValueError, TypeError):  # if damaged, all is outdated
                held = dict(json.loads(ledger.read_bytes()))
            # Outdated copies go first, so that after a kill no file has another version's stamp.
            for path in paths:
                if path not in current or held.get(path) != current[path]:
                    (self.root / path).unlink(missing_ok=True)
            write_json(ledger, held | current)
            if missing := [path for path in current if not is_intact(self.root / path)]:
                self.origin.copy(missing)
