"""Limits on archives and downloads. ImageNet-C's largest tar has a million files in 23 GB."""

MAX_MEMBERS = 3_000_000
MAX_FILE_BYTES = 1 << 30
MAX_TOTAL_BYTES = 256 << 30
# Photos hardly compress, so an archive that unpacks to this many times its size holds none.
MAX_EXPANSION = 100


def unpacked_limit(packed_bytes: int) -> int:
    return min(MAX_TOTAL_BYTES, max(MAX_FILE_BYTES, MAX_EXPANSION * packed_bytes))


def in_gib(size: int) -> str:
    return f"{size / (1 << 30):.3g} GiB"
