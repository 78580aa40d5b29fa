"""Sources behind URLs: in memory, on disk, and on a server of our own."""

import base64
import hashlib
import logging
import socket
import threading
import traceback
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import fsspec
import pytest
from fsspec.registry import known_implementations

from robustgate.data import size_limits, sources
from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import open_source
from tests.data.helpers import PHOTOS, below, label_file, pull, write_archive, write_folder
from tests.support import refused, write

FORMS = [
    "{}/photos",
    "{}/photos/labels.csv",
    "{}/photos.zip",
    "{}/photos.zip/labels.csv",
    "{}/photos.tgz",
    "{0}/photos.zip,{0}/photos/labels.csv",
]


class Site(SimpleHTTPRequestHandler):
    """Python's own file server, with ETags, ranges and credentials as its server asks."""

    def do_GET(self):
        server, path = self.server, Path(self.translate_path(self.path))
        given = (self.headers["Authorization"], urlsplit(self.path).query)
        if given != (server.authorization, server.query):
            return self.send_error(403)
        if server.failures.get(path.name):
            return self.send_error(server.failures[path.name].pop())
        if not path.is_file():
            return super().do_GET() if server.indexes else self.send_error(404)
        content = whole = path.read_bytes()
        if span := server.ranges and self.headers["Range"]:
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            content = whole[first : last + 1]
        self.send_response(206 if span else 200)
        self.send_header("Content-Length", str(len(content)))
        if server.etags:
            self.send_header("ETag", hashlib.md5(whole).hexdigest())
        self.end_headers()
        if self.command == "GET":
            server.sent.append((path.name, len(content)))
            self.wfile.write(content)
        return None

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64
    ranges = etags = indexes = True
    authorization, query = None, ""

    def finish_request(self, request, address):
        Site(request, address, self, directory=self.folder)

    def handle_error(self, request, address):
        """A client may hang up once it has seen the headers."""


def publish(folder, photos=PHOTOS):
    files = photos | {"labels.csv": label_file(photos)}
    write_folder(folder / "photos", files | {"red/.ipynb_checkpoints/r0.jpg": b""})
    for name in ("photos.zip", "photos.tgz"):
        write_archive(folder / name, below("top/", files))
    return folder


@pytest.fixture
def www(tmp_path):
    return publish(tmp_path / "www")


@pytest.fixture
def site(www, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(("127.0.0.1", 0), Site) as server:
        server.folder, server.sent, server.failures = www, [], {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["memory", "file", "http"])
def serve(request, www):
    """A function that serves `www` as it now is, and gives its URL."""
    if request.param == "memory":
        memory = fsspec.filesystem("memory")

        def upload():
            memory.store.clear()
            files = (path for path in www.rglob("*") if path.is_file())
            memory.pipe({f"/www/{p.relative_to(www).as_posix()}": p.read_bytes() for p in files})
            return "memory://www"

        yield upload
        memory.store.clear()
    else:
        url = www.as_uri() if request.param == "file" else request.getfixturevalue("site").url
        yield lambda: url


@pytest.mark.parametrize("form", FORMS)
def test_a_url_gives_the_local_manifest_and_follows_changes(www, serve, cache, form):
    before = pull(www / "photos")
    assert pull(form.format(serve())) == before
    assert len(list(cache.rglob("*.jpg"))) <= 5
    names = list(PHOTOS)
    publish(www, dict(zip(names, reversed(PHOTOS.values()), strict=True)))
    assert pull(form.format(serve())) == pull(www / "photos") != before


@pytest.mark.parametrize("form", FORMS[:3])
def test_awkward_names(www, serve, form):
    publish(www, {name.replace(".jpg", " é#?%41+.JPG"): c for name, c in PHOTOS.items()})
    for name in PHOTOS:
        (www / "photos" / name).unlink()
    assert pull(form.format(serve())) == pull(www / "photos")


@pytest.mark.parametrize("name", ["labels.csv", "photos.zip"])
def test_a_file_right_after_the_protocol(www, monkeypatch, name):
    memory = fsspec.filesystem("memory")
    monkeypatch.setattr(type(memory), "store", {})
    memory.pipe(
        PHOTOS | {"labels.csv": label_file(), "photos.zip": (www / "photos.zip").read_bytes()}
    )
    assert pull(f"memory://{name}") == pull(www / "photos")


def test_a_photo_that_is_removed_is_not_taken_from_the_cache(www, serve):
    path = pull(f"{serve()}/photos/labels.csv").photos[0].path
    (www / "photos" / path).unlink()
    with refused(f"{path}: No such file"):
        pull(f"{serve()}/photos/labels.csv")


@pytest.mark.parametrize("name", ["gone", "gone.zip", "gone.csv"])
def test_what_is_not_there_is_named(serve, name):
    with refused(name):
        pull(f"{serve()}/{name}")


@pytest.mark.parametrize("form", FORMS)
def test_nothing_is_fetched_twice(site, form):
    first, _ = pull(form.format(site.url)), site.sent.clear()
    assert (pull(form.format(site.url)), site.sent) == (first, [])


def test_only_the_subset_is_fetched(site, www):
    wanted = {Path(photo.path).name for photo in pull(f"{site.url}/photos", 2).photos}
    assert sorted(name for name, _ in site.sent) == sorted(wanted)
    site.sent.clear()
    large = {
        name: content + hashlib.shake_128(content).digest(50_000)
        for name, content in PHOTOS.items()
    }
    write_archive(www / "large.zip", large)
    pull(f"{site.url}/large.zip", 2)
    assert 100_000 < sum(size for _, size in site.sent) < 110_000


@pytest.mark.parametrize("form", FORMS)
def test_a_server_without_ranges_or_versions(site, www, form):
    site.ranges = site.etags = False
    assert pull(form.format(site.url)) == pull(www / "photos")
    publish(www, {name: c[:12] + b"\2" + c[13:] for name, c in PHOTOS.items()})
    assert pull(form.format(site.url)) == pull(www / "photos")


def test_a_server_without_index_pages_needs_a_label_file(site, www):
    site.indexes = False
    with refused("may not be listed", "label file"):
        pull(f"{site.url}/photos")
    labels = write(www / "photos/red/val.txt", "r0.jpg red\nr1.jpg red\n")
    assert pull(f"{site.url}/photos/red/val.txt", 2) == pull(labels, 2)


def test_a_folder_that_fails_to_list_is_not_dropped(site):
    site.failures["red"] = [500] * 3
    with refused("photos/red/", "HTTP 500"):
        pull(f"{site.url}/photos")


def test_a_busy_server_is_tried_again_and_never_taken_for_a_bad_photo(site, www):
    site.failures["r0.jpg"] = [503] * 99
    with refused("red/r0.jpg", "HTTP 503"):
        pull(f"{site.url}/photos", None, skip_unreadable=True)
    site.failures["r0.jpg"] = [503] * 3
    assert pull(f"{site.url}/photos", None) == pull(www / "photos", None)


def test_a_dead_server_is_not_taken_for_a_missing_file():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with refused("Could not read", "Cannot connect"):
            pull(f"http://127.0.0.1:{unused.getsockname()[1]}/photos.zip")


def test_a_download_past_the_limit(site, monkeypatch, cache):
    monkeypatch.setattr(size_limits, "MAX_TOTAL_BYTES", 1000)
    with refused("photos.tgz is over"):
        pull(f"{site.url}/photos.tgz")
    assert not list(cache.rglob("*.whole*"))


def test_protocols_that_cannot_be_used(monkeypatch):
    backend = {"class": "absent_package.FileSystem", "err": "Install absentfs to use it"}
    monkeypatch.setitem(known_implementations, "absent", backend)
    with refused("absent:// needs a package", "Install absentfs"):
        pull("absent://bucket/photos")
    with refused("knows no nosuch://"):
        pull("nosuch://bucket/photos.zip")
    with refused("chains protocols"):
        pull("simplecache::memory://photos")


def test_imagenet_with_its_label_file(site, www):
    write(www / "val.txt", "".join(f"{Path(name).name} 1\n" for name in PHOTOS))
    manifest = pull(f"imagenet:{site.url}/photos.zip,{site.url}/val.txt")
    assert manifest.labels == ("n01443537",)


@pytest.mark.parametrize("form", FORMS)
def test_offline_only_the_cache_answers(site, form):
    def offline():
        return pull_manifest(open_source(form.format(site.url), offline=True), 5, 0)

    with refused("not in the cache"):
        offline()
    assert not site.sent
    online = pull(form.format(site.url))
    site.query = "everything is refused from now on"
    assert offline().photos == online.photos


@pytest.fixture
def private(site):
    """A function that gives a form's URLs with a password and a signature in them."""
    site.authorization = "Basic " + base64.b64encode(b"ann:hunter2/@,#").decode()
    site.query = "se=2030-01-01T00%3A00&sig=hunter3%2B%3D"

    def source(form, user="ann:hunter2/@,#", query=site.query):
        url = site.url.replace("://", f"://{user}@")
        return ",".join(f"{part.format(url)}?{query}" for part in form.split(","))

    return source


@pytest.mark.parametrize("form", FORMS)
def test_credentials_are_used_and_kept_nowhere(private, www, cache, caplog, capsys, form):
    caplog.set_level(logging.DEBUG)
    manifest = pull_manifest(open_source(private(form)), 5, 0)
    assert manifest.photos == pull(www / "photos").photos
    stored = [f"{path} {path.read_bytes()}" for path in cache.rglob("*") if path.is_file()]
    assert "hunter" not in f"{manifest} {caplog.text} {capsys.readouterr()} {stored}"


@pytest.mark.parametrize("form", FORMS)
def test_a_refusal_does_not_quote_them(private, caplog, form):
    caplog.set_level(logging.DEBUG)
    source = private(form, query="sig=hunter4")
    with refused("credentials") as caught:
        pull(source)
    assert "hunter" not in "".join(traceback.format_exception(caught.value)) + caplog.text


@pytest.mark.parametrize("form", FORMS[:3])
def test_the_stored_source_opens_again(private, form):
    manifest = pull_manifest(open_source(private(form)), 5, 0)
    assert len(pull(manifest.source, 6).photos) == 6

    sources._AS_TYPED.clear()  # as in a later process
    files = open_source(manifest.source).files
    files.fetch([photo.path for photo in manifest.photos])
    assert all(photo.read(files.root) == PHOTOS[photo.path] for photo in manifest.photos)
    with refused("credentials were not stored", "environment variable"):
        files.fetch(PHOTOS)


def test_credentials_from_the_environment(private, site, monkeypatch):
    source = private("{}/photos.zip", "ann:$PASSWORD", "$SIGNATURE")
    monkeypatch.setenv("PASSWORD", "hunter2/@,#")
    with refused("environment variable SIGNATURE"):
        pull(source)
    monkeypatch.setenv("SIGNATURE", f"?{site.query}")
    assert pull_manifest(open_source(source), 5, 0).source == source


@pytest.mark.parametrize("form", FORMS[1:5])
def test_damage_to_any_kept_file_changes_no_photo(site, cache, form):
    expected = pull(source := form.format(site.url))
    for spoil in (lambda data: data[:-20], lambda data: data.replace(b"1", b"2")):
        for path in (path for path in cache.glob("data/**/*") if path.is_file()):
            if path.suffix != ".sha256":
                write(path, spoil(path.read_bytes()))
        assert pull(source) == expected
