import sys

from robustgate.progress import progress_lines, show_progress


def test_a_log_gets_an_occasional_line_with_the_time_left(capsys):
    advance = progress_lines("resnet", 100, clock=iter([0, 1, 20, 21, 60, 100]).__next__)
    for amount in (1, 9, 1, 64, 25):
        advance(amount)
    assert capsys.readouterr().err.splitlines() == [
        "resnet: 10%, about 3 min left",
        "resnet: 75%, about 20 s left",
    ]


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with show_progress("[bold]resnet", 4) as advance:
        advance(1)
    shown = capsys.readouterr().err
    assert "[bold]resnet" in shown
    assert "25%" in shown
