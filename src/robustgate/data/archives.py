"""Photos in archives. Only the files asked for are unpacked, and only into the cache."""

import json
import os
import posixpath
import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PureWindowsPath

from robustgate.data import size_limits
from robustgate.data.archive_formats import Member, Tar, Zip, open_packed
from robustgate.data.archive_readers import LocalArchive, RemoteArchive
from robustgate.data.file_kinds import HEAD_BYTES, IMAGES, has_suffix, is_hidden, is_photo, sift
from robustgate.data.folders import storable
from robustgate.data.remote_folders import CachedFiles
from robustgate.errors import RobustgateError
from robustgate.progress import show_progress
from robustgate.storage.cache.writing import is_intact, with_receipt

# From the names in an archive to {path in the source: name in the archive}.
ArchiveLayout = Callable[[list[str]], dict[str, str]]


@dataclass(frozen=True)
class Archive:
    file: LocalArchive | RemoteArchive
    home: Path  # its index is kept here
    layout: ArchiveLayout

    @cached_property
    def members(self) -> dict[str, str]:
        """What `sift` keeps of it."""
        return self.layout(list(self._offsets))

    def has(self, path: str) -> bool:
        return self._name_of(path) is not None

    def unpack(self, paths: Collection[str], root: Path) -> None:
        """Paths that the archive lacks stay missing, for the caller to report."""
        if outside := [path for path in paths if not (root / path).is_relative_to(root)]:
            raise RobustgateError(f"In {self.file.shown}, {outside[0]!r} names a drive. Rename it.")
        names = {path: self._name_of(path) for path in paths}
        wanted = sorted((self._offsets[name], path) for path, name in names.items() if name)
        if not wanted:
            return
        with (
            show_progress(f"Unpacking {self.file.shown}", len(wanted)) as advance,
            self._open() as (packed, _),
        ):
            contents = packed.contents([offset for offset, _ in wanted])
            for content, (_, path) in zip(contents, wanted, strict=True):
                with with_receipt(root / path) as unpacked, unpacked.open("wb") as file:
                    shutil.copyfileobj(content, file)
                advance(1)

    @contextmanager
    def _open(self) -> Iterator[tuple[Tar | Zip, int]]:
        """With its size in bytes."""
        with self.file.open() as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            with open_packed(file, self.file.name, self.file.shown) as packed:
                yield packed, size

    def _name_of(self, path: str) -> str | None:
        return self.members.get(path) or self._spellings.get(unicodedata.normalize("NFC", path))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """A label file may keep the top folder, and compose the accents that macOS splits."""
        names = {name: name for name in self._offsets} | self.members
        return {unicodedata.normalize("NFC", path): name for path, name in names.items()}

    @cached_property
    def _offsets(self) -> dict[str, int]:
        """The archive is read through once, on first use, and its index is kept."""
        index = self.home / f"{self.file.stamp}.members.json"
        if not is_intact(index):
            self.file.verify()
            with self._open() as (packed, size):
                found = dict(_checked(packed.members(), size, self.file.shown))
                kept = sift(found, partial(_heads, packed, found), sample=True)
            with with_receipt(index) as path:
                path.write_bytes(json.dumps({name: found.get(name, 0) for name in kept}).encode())
        offsets: dict[str, int] = json.loads(index.read_bytes())
        return offsets


@dataclass(frozen=True)
class Archives(CachedFiles):
    """One or more archives, seen as a folder. `holding` says which has a given path."""

    root: Path
    holding: Callable[[str], Archive]
    can_change: bool = False  # otherwise the root is named after their checksums or stamps
    offline: bool = False

    def paths(self, under: str = "") -> list[str]:
        members = self.holding(under).members
        return sorted(p for p in members if p.startswith(under))

    def refresh(self, paths: Collection[str]) -> None:
        if self.can_change:
            super().refresh(paths)
        else:
            self.copy([path for path in paths if not is_intact(self.root / path)])

    def stamps(self, paths: Collection[str]) -> dict[str, str]:
        return {p: self.holding(p).file.stamp for p in paths if self.holding(p).has(p)}

    def copy(self, paths: Collection[str]) -> None:
        by_archive: defaultdict[Archive, list[str]] = defaultdict(list)
        for path in paths:
            by_archive[self.holding(path)].append(path)
        for archive, wanted in by_archive.items():
            archive.unpack(wanted, self.root)


def _checked(members: Iterable[Member], packed_bytes: int, shown: str) -> Iterator[tuple[str, int]]:
    """Sizes come from the headers, so nothing past a limit is ever unpacked."""
    total, most = 0, size_limits.unpacked_limit(packed_bytes)
    for count, member in enumerate(members, start=1):
        name = _listed_as(member)
        if fault := _fault(member, name):
            raise RobustgateError(f"In {shown}, {member.name!r} {fault}.")
        total += member.size
        if count > size_limits.MAX_MEMBERS or total > most:
            excess = (
                size_limits.in_gib(most) if total > most else f"{size_limits.MAX_MEMBERS:,} files"
            )
            raise RobustgateError(
                f"{shown} unpacks to over {excess}. Pack only the photos to evaluate, or unpack "
                "it yourself and give the folder."
            )
        can_unpack = member.kind == "file" and member.size <= size_limits.MAX_FILE_BYTES
        if can_unpack or name.endswith("/"):
            yield name, member.offset


def _listed_as(member: Member) -> str:
    """A folder ends in a slash. A hidden one is not entered, so it stands for all that it holds."""
    name = posixpath.normpath(storable(member.name)) + "/" * (member.kind == "folder")
    parts = name.split("/")
    hidden = next((at for at, part in enumerate(parts[:-1]) if is_hidden(part)), None)
    return name if hidden is None else "/".join(parts[: hidden + 1]) + "/"


def _heads(packed: Tar | Zip, offsets: dict[str, int], names: Sequence[str]) -> list[bytes]:
    """Read in the archive's order, since a compressed tar can only go back by starting again."""
    order = sorted(offsets[name] for name in names)
    heads = dict(zip(order, (f.read(HEAD_BYTES) for f in packed.contents(order)), strict=True))
    return [heads[offsets[name]] for name in names]


def _fault(member: Member, name: str) -> str | None:
    on_windows = PureWindowsPath(member.name)  # which splits at either slash
    if on_windows.anchor or ".." in on_windows.parts:
        return "could lead outside its folder. Pack it again, with relative paths"
    if member.kind != "file" and is_photo(name):
        return f"is {member.kind}. Pack it again, as a plain file"
    if member.size > size_limits.MAX_FILE_BYTES and has_suffix(name, IMAGES):
        return (
            f"is over {size_limits.in_gib(size_limits.MAX_FILE_BYTES)}. Pack it again without that"
        )
    return None
