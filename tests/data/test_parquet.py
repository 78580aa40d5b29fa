"""Photos in Parquet files, as the Hugging Face hub keeps them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robustgate.data.sources import open_source
from tests.data.helpers import PHOTOS, pull
from tests.support import COLOURS, refused, write

EXPECTED = sorted((name.split("/")[0], content) for name, content in PHOTOS.items())


def write_shard(path, rows=slice(None), image=None, label=COLOURS.index, **more):
    records = [
        {
            "image": image(content) if image else {"bytes": content, "path": "same.jpg"},
            "label": label(name.split("/")[0]),
        }
        | more
        for name, content in list(PHOTOS.items())[rows]
    ]
    features = {"label": {"names": COLOURS}} if label is not str else {}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(exist_ok=True)
    table = pa.Table.from_pylist(records).replace_schema_metadata(metadata)
    pq.write_table(table, path, row_group_size=5)
    return path


def contents(source):
    root = open_source(str(source)).files.root
    return sorted((photo.label, photo.read(root)) for photo in pull(source, None).photos)


@pytest.mark.parametrize(
    "form",
    [{}, {"image": bytes}, {"image": lambda own: {"bytes": own, "path": None}}, {"label": str}],
    ids=["the hub's", "bare bytes", "no paths", "labels as words"],
)
def test_each_form_gives_the_photos_and_their_labels(tmp_path, form):
    assert contents(write_shard(tmp_path / "test.parquet", **form)) == EXPECTED


def test_the_shards_of_one_split_are_read_together(tmp_path):
    for number, rows in enumerate((slice(7), slice(7, None))):
        write_shard(tmp_path / f"data/test-0000{number}-of-00002.parquet", rows)
    assert contents(tmp_path / "data") == EXPECTED
    write_shard(tmp_path / "data/train-00000-of-00001.parquet", slice(1))
    with refused("test, train", "data/test*.parquet"):
        contents(tmp_path / "data")
    assert contents(tmp_path / "data/test*.parquet") == EXPECTED


def test_a_year_in_a_name_is_no_shards_number(tmp_path):
    for split in ("train", "test"):
        write_shard(tmp_path / f"fer2013-{split}.parquet")
    with refused("fer2013-test, fer2013-train"):
        contents(tmp_path)


def test_a_subset_writes_only_its_own_photos_and_keeps_other_columns(tmp_path):
    source = write_shard(tmp_path / "test.parquet", camera="left")
    assert set(pull(source, 3).columns["camera"].values()) == {"left"}
    assert len(list(open_source(str(source)).files.root.glob("*.jpg"))) == 3


def test_a_file_that_is_written_again_is_read_again(tmp_path):
    assert len(contents(write_shard(tmp_path / "test.parquet", slice(5, None)))) == 7
    assert contents(write_shard(tmp_path / "test.parquet")) == EXPECTED


def test_hidden_labels_and_broken_files_are_refused(tmp_path):
    with refused("no label"):
        pull(write_shard(tmp_path / "hidden.parquet", label=lambda name: -1))
    with refused("one column with each photo's bytes"):
        pull(write_shard(tmp_path / "paths.parquet", image=lambda content: "cat.jpg"))
    with refused("cut.parquet is not a whole Parquet file"):
        pull(write(tmp_path / "cut.parquet", b"PAR1"))
