"""What a long command says while it works."""

from fairseq_ext.cli import terminal


def test_the_time_to_go_does_not_count_the_wait_for_the_first_items(monkeypatch, caplog):
    clock = [0.0]
    monkeypatch.setattr(terminal.time, "monotonic", lambda: clock[0])

    def updates():
        clock[0] += 600
        for update in range(40):
            clock[0] += 1
            yield update

    with caplog.at_level("INFO"):
        list(terminal.slow_progress(updates(), "", 331, "updates"))
    assert caplog.messages == ["  31 of 331 updates, about 5 minutes to go"]
