import threading
import types

from jaxspeech import console


def test_the_callers_thread_draws_the_bar_and_not_at_every_count(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    now, before = [0], set(threading.enumerate())
    monkeypatch.setattr(console, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    with console.progress("counting", 9) as report:
        assert set(threading.enumerate()) <= before
        for count, now[0] in enumerate([0.1, 0.6, 0.7, 1.2], 1):
            report(count)
        drawn = capsys.readouterr().err
    assert [count for count in range(1, 5) if f"{count}/9" in drawn] == [2, 4]
