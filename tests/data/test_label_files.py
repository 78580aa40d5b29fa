"""Label files as people and spreadsheets save them."""

import shutil

import pytest

from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import open_source
from tests.support import COLOURS, refused, write, write_photos, write_tar

ROWS = [(f"{colour}/{n}.jpg", colour, f"cam{n % 2}") for colour in COLOURS for n in range(3)]


def lines(pattern):
    return "".join(pattern.format(path=p, label=c, camera=cam) + "\n" for p, c, cam in ROWS)


PLAIN = "path,label\n" + lines("{path},{label}")
CAMERAS = "path,label,Camera\n" + lines("{path},{label},{camera}")


def pull(source, images=5):
    """The manifest, but for the name of its source."""
    return pull_manifest(open_source(str(source)), images, 0).model_copy(update={"source": ""})


def listed(path, content):
    return dict(open_source(str(write(path, content))).everything)


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", per_class=3)


FORMS = {
    "plain": PLAIN,
    "no header": lines("{path},{label}"),
    "BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "semicolons": PLAIN.replace(",", ";"),
    "Excel's hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "spaces": lines("{path}  {label} "),
    "padded": PLAIN.replace(",", " , "),
    "quoted": lines('"{path}","{label}"'),
    "blank rows": "\n" + PLAIN.replace("\n", "\n,\n\n"),
    "title": "Labels, as of March; draft\n\n" + PLAIN,
    "title and no header": "Our labels\n" + lines("{path} {label}"),
    "comments": "# exported\n" + PLAIN + "# the end\n",
    "other headings": "File Name,CLASS\n" + lines("{path},{label}"),
    "unknown headings": "Bild,Art\n" + lines("{path},{label}"),
    "label first": "label,image\n" + lines("{label},{path}"),
    "pandas' index": ",path,label\n" + lines("7,{path},{label}"),
    "backslashes": lines(".\\{path},{label}").replace("/", "\\"),
    "joined and repeated": PLAIN + PLAIN,
    "other order": "".join(reversed(lines("{path},{label}").splitlines(keepends=True))),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_manifest_of_the_folders(photos, content):
    assert pull(write(photos / "labels.csv", content)) == pull(photos)


def test_absolute_paths(photos):
    assert pull(write(photos / "a.tsv", lines(f"{photos}/{{path}}\t{{label}}"))) == pull(photos)


def test_the_photos_may_be_in_another_folder_or_an_archive(photos, tmp_path):
    labels = write(tmp_path / "labels.csv", PLAIN)
    packed = {f"photos/{path}": (photos / path).read_bytes() for path, _, _ in ROWS}
    for place in (photos, write_tar(tmp_path / "photos.tar", packed)):
        assert pull(f"{place},{labels}") == pull(photos)


@pytest.mark.parametrize(
    "content",
    [
        "n01440764/a.JPEG 0\nn01443537/b.JPEG 1\nn01443537/c d.JPEG 1\n",
        "a.JPEG 0\nb.JPEG 1\nc d.JPEG 1\n",
        "ImageId,PredictionString\na,n01440764 1 2 3 4 \nb,n01443537 1 2 3 4 n01443537 5 6 7 8\n"
        "c d,n01443537 1 2 3 4\n",
    ],
)
def test_imagenets_own_forms(photos, tmp_path, content):
    for number, path in enumerate(["n01440764/a", "n01443537/b", "n01443537/c d"]):
        write(tmp_path / f"val/{path}.JPEG", (photos / f"red/{number}.jpg").read_bytes())
    labels = write(tmp_path / "val.txt", content)
    assert pull(f"{tmp_path / 'val'},{labels}", 2) == pull(tmp_path / "val", 2)


def test_further_columns_are_kept_for_the_subset_only(photos):
    manifest = pull(write(photos / "labels.csv", CAMERAS))
    cameras = {path: camera for path, _, camera in ROWS}
    summary = manifest.summary()
    assert summary.columns == {"camera": {p.path: cameras[p.path] for p in manifest.photos}}
    assert summary.sha256 == pull(photos).summary().sha256


def test_listing_needs_no_photos(tmp_path):
    assert listed(tmp_path / "labels.csv", CAMERAS) == {path: label for path, label, _ in ROWS}
    assert listed(tmp_path / "ids.csv", "id,label\n7,cat\n") == {"7": "cat"}
    assert listed(tmp_path / "ids.csv", "id,breed\n7,pug\n") == {"7": "pug"}


def test_separators_inside_cells(tmp_path):
    content = "path;label;note\na,b.jpg;tench, Tinca;1,5\nc.jpg;cat, tabby;\n"
    assert listed(tmp_path / "a.csv", content) == {"a,b.jpg": "tench, Tinca", "c.jpg": "cat, tabby"}
    content = 'path,label,note\na.jpg,cat,x;y\nb.jpg,"dog, big","two\nlines"\n'
    assert listed(tmp_path / "b.csv", content) == {"a.jpg": "cat", "b.jpg": "dog, big"}


def test_a_namesake_never_stands_in_for_a_missing_photo(photos):
    shutil.copy(photos / "red/0.jpg", photos / "here.jpg")
    (photos / "red/1.jpg").rename(photos / "red/gone.jpg")
    with refused("gone.jpg: No such file"):
        pull(write(photos / "labels.csv", "here.jpg,red\ngone.jpg,blue\n"), None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no photos"),
        ("path,label\n", "lists no photos"),
        (PLAIN + "red/0.jpg,blue\n", "two labels, on lines 2 and 11"),
        (CAMERAS + "red/0.jpg,red,other\n", "two different rows"),
        (PLAIN + "red/9.jpg,\n", "line 11 gives red/9.jpg no label"),
        (PLAIN + ",red\n", "line 11 names no photo"),
        (PLAIN + "red/9.jpg,red,dark\n", "line 11 has 3 cells, not 2"),
        (PLAIN.replace("red/1.jpg,", 'red/1.jpg,"'), "line 3 has a quote that is not closed"),
        (lines("{path},{label},{camera}"), "no header says which is the label"),
        ("path,label,Label\n" + lines("{path},{label},x"), "two columns are called 'label'"),
        ("left,right,label\n" + lines("{path},{path},{label}"), "Call that column path"),
        ("path,fold\nred/0.jpg,1\n", "Call that column label"),
        ("0.jpg,red\n", "could be blue/0.jpg, green/0.jpg, red/0.jpg"),
        ("https://example.com/0.jpg,red\n", "outside the photos' folder"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_is_named_with_its_line(photos, content, message):
    with refused("labels.csv", message):
        pull(write(photos / "labels.csv", content), None)


def test_a_missing_label_file_suggests_its_neighbour(photos):
    write(photos / "labels.csv", PLAIN)
    with refused("no label file at", "labels.csv'?"):
        pull(photos / "lables.csv")


EXPECTED = {path: label for path, label, _ in ROWS}


@pytest.mark.parametrize(
    "start",
    ["/content/drive/photos/", "C:\\data\\", "s3://bucket/val/", "/data/local-files/?d=set/"],
)
def test_a_path_from_another_machine_is_found_by_its_end(photos, start):
    assert listed(photos / "l.csv", "image,choice\n" + lines(start + "{path},{label}")) == EXPECTED


def test_a_namesake_does_not_stand_in_for_a_path_from_another_machine(photos):
    write(photos / "red/only.jpg", (photos / "red/0.jpg").read_bytes())
    with refused("are not there"):
        pull(write(photos / "l.csv", "/content/test/only.jpg,red\n"), None)
    for name in ("only.jpg", "0a1b2c3d-only.jpg"):
        assert listed(photos / "l.csv", f"/data/upload/3/{name},red\n") == {"red/only.jpg": "red"}


def test_the_source_can_name_the_column_of_labels(photos):
    table = write(photos / "l.csv", "id,image,tint,camera\n" + lines("7,{path},{label},{camera}"))
    with refused("tint, camera", "l.csv#label=COLUMN"):
        pull(table)
    assert dict(open_source(f"{table}#label=Tint").everything) == EXPECTED
    with refused("no column 'tnt'", "Did you mean 'tint'?"):
        pull(f"{table}#label=tnt")


@pytest.mark.parametrize("marks", [("0", "1"), ("0.0", "1.0"), ("False", "True")])
def test_a_column_for_each_class_gives_the_label(photos, marks):
    rows = [["filename", *COLOURS]]
    rows += [[path, *(marks[own == label] for own in COLOURS)] for path, label, _ in ROWS]
    text = "".join(", ".join(row) + "\n" for row in rows)
    assert listed(photos / "_classes.csv", text) == EXPECTED
    with refused("line 11 gives its photo red, blue", "exactly one 1"):
        listed(photos / "_classes.csv", text + "red/0.jpg, 1, 0, 1\n")


def test_columns_of_ticks_may_stand_anywhere_but_never_outrank_the_labels(photos):
    assert listed(
        photos / "l.csv", "red,blue,file,notes\n1,0,red/0.jpg,\n0,1,blue/0.jpg,dim\n"
    ) == {"red/0.jpg": "red", "blue/0.jpg": "blue"}
    cameras = "path,label,left,right,rear\n" + lines("{path},{label},0,1,0")
    assert listed(photos / "l.csv", cameras) == EXPECTED
