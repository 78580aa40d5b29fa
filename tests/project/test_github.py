"""`robustgate announce`, against a server of our own that answers as GitHub's comment API does."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import pytest

from robustgate import gate
from robustgate.reports import write_error
from tests.project.support import run, write_policy
from tests.support import make_results, write


class Comments(BaseHTTPRequestHandler):
    def do_GET(self):
        query = parse_qs(urlsplit(self.path).query)
        size, page = (int(query[name][0]) for name in ("per_page", "page"))
        self.answer(200, self.server.comments[size * (page - 1) : size * page])

    def do_POST(self):
        self.change("/repos/team/app/issues/7/comments", len(self.server.comments))

    def do_PATCH(self):
        number = int(self.path.rpartition("/")[2])
        self.change(f"/repos/team/app/issues/comments/{number}", number)

    def change(self, path, number):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (self.path, self.headers["Authorization"]) != (path, "Bearer writer"):
            self.answer(403, {})
            return
        self.server.comments[number : number + 1] = [{"id": number, "user": {"type": "Bot"}} | body]
        self.answer(200, {})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def comments(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Comments)
    server.comments = []
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.chdir(tmp_path)
    for name, value in {
        "API_URL": f"http://127.0.0.1:{server.server_port}",
        "REPOSITORY": "team/app",
        "TOKEN": "writer",
        "EVENT_PATH": write(tmp_path / "event.json", '{"pull_request": {"number": 7}}'),
        "STEP_SUMMARY": "summary",
        "OUTPUT": "output",
    }.items():
        monkeypatch.setenv(f"GITHUB_{name}", str(value))
    yield server.comments
    server.shutdown()
    server.server_close()


def announce(folder, right, *options):
    policy = write_policy(folder, {"metric": "clean/top1", "min": 0.5})
    gate(make_results({"clean": [right]}), None, policy, out="out")
    result = run("announce", "out", *options)
    assert result.exit_code == 0
    return result


def test_the_summary_needs_no_token(comments, tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    announce(tmp_path, 1)
    assert (tmp_path / "summary").read_text() == (tmp_path / "out/report.md").read_text()
    assert ((tmp_path / "output").read_text(), comments) == ("outcome=pass\n", [])


def test_one_comment_is_kept_up_to_date_for_each_gate(comments, tmp_path):
    announce(tmp_path, 0, "--comment")
    quoted = comments.pop()["body"]
    comments += [{"id": n, "user": {"type": "User"}, "body": quoted} for n in range(150)]
    announce(tmp_path, 0, "--comment")
    announce(tmp_path, 0, "--comment", "--key", "another")
    announce(tmp_path, 1, "--comment")
    assert [c["body"].splitlines()[1][:7] for c in comments[149:]] == [
        "## FAIL",
        "## PASS",
        "## FAIL",
    ]


def test_a_forks_token_costs_only_the_comment(comments, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "reader")
    assert "pull-requests: write" in announce(tmp_path, 1, "--comment").output
    assert comments == []
    assert "PASS" in (tmp_path / "summary").read_text()


def test_an_error_is_announced_as_text(comments, tmp_path):
    write_error(ValueError("No card at <b>\n## PASS"), tmp_path / "out")
    assert run("announce", "out").exit_code == 0
    summary = (tmp_path / "summary").read_text()
    assert summary == "## COULD NOT JUDGE\n\n    No card at <b>\n    ## PASS\n"
    assert (tmp_path / "output").read_text() == "outcome=error\n"
