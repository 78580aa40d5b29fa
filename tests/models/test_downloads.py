"""Which of a factory's own downloads may give other bytes another day."""

import pytest

from robustgate.models.isolation.downloads import Downloads
from robustgate.models.isolation.imports import download_folders


@pytest.mark.parametrize(
    ("file", "unfixed"),
    [
        ("hub/models--acme--net/refs/main", "acme/net"),
        ("hub/models--acme--net/snapshots/1f1f/model.safetensors", None),
        ("hub/models--timm--resnet18.a1_in1k/refs/main", None),
        ("hub/checkpoints/latest.pth", "latest.pth"),
        ("hub/checkpoints/resnet18-f37072fd.pth", None),
        ("token", "127.0.0.1"),
    ],
)
def test_only_a_commit_a_hash_or_timms_name_fixes_a_download(file, unfixed):
    downloads = Downloads()
    downloads.note_connection(("127.0.0.1", 443))
    downloads.note_file(download_folders()[0] / file)
    assert downloads.unfixed == unfixed
