import threading

from ubercrunch.cli import terminal


def test_heartbeat_shows_activity_without_progress_reports(monkeypatch):
    messages, printed = [], threading.Event()
    monkeypatch.setattr(terminal, "LOG_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(terminal, "HEARTBEAT_INTERVAL_SECONDS", 0.001)
    monkeypatch.setattr(terminal, "print_stderr", lambda line: (messages.append(line), printed.set()))
    threads = threading.active_count()
    with terminal.display_activity("clustering"):
        printed.wait(30)
    assert messages[0].endswith(" s] clustering") and threading.active_count() == threads
