"""Named sources, against archives of the published layouts on a server of our own."""

import hashlib
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import open_source
from tests.support import encode, refused, tinted, write, write_tar

RNG = np.random.default_rng(0)
PHOTOS = {
    f"n0000000{c}/{n}.jpg": encode(tinted(RNG, c), "JPEG") for c in range(3) for n in range(4)
}


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        if self.command == "GET":
            server.requests.append((self.path, start))
        if not (path := server.folder / self.path[1:]).is_file():
            return self.send_error(404)
        if not (rest := path.read_bytes()[start:]):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(rest)))
        self.end_headers()
        if self.command == "HEAD":
            return None
        sent = self.wfile.write(rest[: server.cuts.pop(0) if server.cuts else None])
        # A client may drop what it has not yet read when the connection is cut.
        for _ in range(1000 if 0 < sent < len(rest) else 0):
            if any(p.stat().st_size == start + sent for p in server.cache.rglob("*.tar.partial")):
                break
            time.sleep(0.01)
        return None

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(tmp_path, cache):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.folder, server.requests, server.cuts, server.ranges = tmp_path / "www", [], [], True
        server.url, server.cache = f"http://127.0.0.1:{server.server_port}", cache
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def pack(path, prefix, photos=PHOTOS):
    """The archive's checksum, as it is added to a source."""
    write_tar(
        path, {prefix + name: content for name, content in photos.items()} | {"README.txt": b""}
    )
    return f"{path.name}={hashlib.md5(path.read_bytes()).hexdigest()}"


@pytest.fixture
def imagenet_a(mirror):
    return f"imagenet_a:{mirror.url}#{pack(mirror.folder / 'imagenet-a.tar', 'imagenet-a/')}"


def pull(source, images=None):
    return pull_manifest(open_source(source), images, 0).photos


def test_only_the_subset_is_unpacked_and_nothing_is_fetched_twice(imagenet_a, mirror, cache):
    assert len(pull(imagenet_a, 5)) == len(list(cache.rglob("*.jpg"))) == 5
    assert {photo.path for photo in pull(imagenet_a)} == PHOTOS.keys()
    assert mirror.requests == [("/imagenet-a.tar", 0)]


def test_a_damaged_download_is_fetched_again_before_it_is_unpacked(imagenet_a, mirror, cache):
    pull(imagenet_a, 1)
    (download,) = cache.rglob("imagenet-a.tar")
    whole = download.read_bytes()
    write(download, whole.replace(b"JFIF", b"JFIG"))
    hashes = {photo.path: photo.sha256 for photo in pull(imagenet_a)}
    assert hashes == {path: hashlib.sha256(data).hexdigest() for path, data in PHOTOS.items()}
    assert (download.read_bytes(), len(mirror.requests)) == (whole, 2)


def test_a_mirror_a_tar_and_a_folder_give_the_same_photos(imagenet_a, mirror, tmp_path):
    checksum = imagenet_a.partition("#")[2]
    for name, content in PHOTOS.items():
        write(tmp_path / "unpacked/imagenet-a" / name, content)
    for location in (
        f"{mirror.url}/imagenet-a.tar#{checksum}",
        f"{mirror.folder}/imagenet-a.tar#{checksum}",
        f"{mirror.folder}#{checksum}",
        tmp_path / "unpacked",
        tmp_path / "unpacked/imagenet-a",
    ):
        assert pull(f"imagenet_a:{location}", 7) == pull(imagenet_a, 7)
    own = write_tar(tmp_path / "own.tgz", {f"./data/val/{k}": v for k, v in PHOTOS.items()})
    assert pull(str(own), 7) == pull(imagenet_a, 7)


def test_a_cut_connection_resumes(imagenet_a, mirror):
    mirror.cuts += [1000, 0, 2000]
    assert len(pull(imagenet_a)) == 12
    assert [start for _, start in mirror.requests] == [0, 1000, 1000, 3000]


def test_the_next_run_resumes_one_that_gave_up(imagenet_a, mirror):
    mirror.cuts += [1000, *[0] * 5]
    with refused("payload is not completed", "resume from 1,000 bytes"):
        pull(imagenet_a)
    assert len(pull(imagenet_a)) == 12
    assert mirror.requests[-1][1] == 1000


def test_a_download_goes_on_for_as_long_as_it_gets_further(imagenet_a, mirror):
    mirror.cuts += [100] * 10
    assert len(pull(imagenet_a)) == 12


def test_offline_nothing_is_downloaded(imagenet_a, mirror):
    def offline(images):
        return pull_manifest(open_source(imagenet_a, offline=True), images, 0).photos

    with refused("not in the cache"):
        offline(1)
    assert not mirror.requests
    pull(imagenet_a, 1)
    assert (len(offline(12)), len(mirror.requests)) == (12, 1)


def test_a_server_that_cannot_resume_starts_again(imagenet_a, mirror):
    mirror.ranges, mirror.cuts = False, [1000]
    assert len(pull(imagenet_a)) == 12


def test_a_wrong_checksum_keeps_nothing_and_names_both(imagenet_a, mirror, cache):
    for location in (mirror.url, mirror.folder):
        with refused("not c3e55429088dc681f30d81f4726b6595", "#" + imagenet_a.partition("#")[2]):
            pull(f"imagenet_a:{location}")
    assert not [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size]


def test_addresses_that_cannot_work(mirror):
    with refused("404", "mirror"):
        pull(f"imagenet_r:{mirror.url}/mes données")
    with refused("no password") as caught:
        pull(f"imagenet_r:{mirror.url.replace('://', '://ann:hunter2@')}")
    assert "hunter2" not in str(caught.value)
    with refused("Did you mean 'imagenet-r.tar'?"):
        pull(f"imagenet_r:{mirror.url}#imagenet_r.tar=0")
    with refused("Did you mean 'imagenette'?"):
        pull("imagenete")


def test_imagenette_is_its_validation_split(mirror):
    splits = {f"{split}/{k}": v for split in ("val", "train") for k, v in PHOTOS.items()}
    splits["train/n00000000/9.jpg"] = b"training only"
    checksum = pack(mirror.folder / "imagenette2-320.tgz", "imagenette2-320/", splits)
    assert {photo.path for photo in pull(f"imagenette:{mirror.url}#{checksum}")} == PHOTOS.keys()


def test_imagenet_c_fetches_only_the_archive_that_has_the_corruption(mirror):
    source = open_source(f"imagenet_c:{mirror.url}#{pack(mirror.folder / 'weather.tar', 'fog/3/')}")
    assert {file.path for file in source.labelled("fog/3/")} == PHOTOS.keys()
    assert mirror.requests == [("/weather.tar", 0)]


@pytest.mark.parametrize("name", ["../outside/x.jpg", "a/../../../outside/x.jpg", "{root}/x.jpg"])
def test_nothing_is_unpacked_outside_its_folder(tmp_path, name):
    archive = write_tar(tmp_path / "a.tar", PHOTOS | {name.format(root=tmp_path): b"x"})
    with refused("could lead outside its folder"):
        pull(str(archive))
    assert not list(tmp_path.rglob("*.jpg"))


def test_a_time_in_a_file_name_is_no_danger(tmp_path):
    archive = write_tar(tmp_path / "a.tar", {"night/22:10:00.jpg": PHOTOS["n00000000/0.jpg"]})
    assert pull(str(archive))[0].path == "night/22:10:00.jpg"


def test_a_link_in_an_archive_is_refused(tmp_path):
    with tarfile.open(write_tar(tmp_path / "a.tar", PHOTOS), "a") as archive:
        link = tarfile.TarInfo("n00000000/link.jpg")
        link.type, link.linkname = tarfile.SYMTYPE, "../../elsewhere"
        archive.addfile(link)
    with refused("is a link"):
        pull(str(tmp_path / "a.tar"))


@pytest.mark.parametrize(("name", "kept"), [("a.tar", 1000), ("a.tar", 1536), ("a.tgz", 2000)])
def test_a_cut_archive_is_refused(tmp_path, name, kept):
    """The first photo ends at byte 1,536."""
    archive = write_tar(tmp_path / name, PHOTOS)
    write(archive, archive.read_bytes()[:kept])
    with refused("not a whole tar archive"):
        pull(str(archive))
