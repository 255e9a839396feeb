"""How long `fit` says is left, on a clock that the steps move."""

import logging
import re

import pytest

from fairseq_ext.fitting import countdown
from fairseq_ext.fitting.countdown import Countdown, Task
from fairseq_ext.fitting.steps import Step, Workspace
from fairseq_ext.lists.scorer import no_progress

ESTIMATES = {"train": 900, "translate": 600, "judge": 300}


@pytest.mark.parametrize("slowness", [0.4, 1, 3])
def test_the_time_left_is_right_after_two_minutes_on_any_machine(
    tmp_path, monkeypatch, caplog, slowness
):
    now, space, told = [0.0], Workspace(tmp_path), []
    monkeypatch.setattr(countdown.time, "monotonic", lambda: now[0])
    clock = Countdown(space, no_progress)

    def task(name, seconds):
        def updates():
            for _ in range(100):
                now[0] += slowness * seconds / 100
                yield

        def make(_):
            for _ in clock.watch(updates(), "updates", 100):
                told.extend((now[0], message) for message in caplog.messages)
                caplog.clear()
            (tmp_path / name).write_text("")

        return Task(name, [Step(name, tmp_path / name, [], None, make, lambda: seconds)])

    plan = [task(*each) for each in ESTIMATES.items()]
    with caplog.at_level(logging.INFO, "fairseq_ext"):
        clock.announce(plan)
        assert caplog.messages[:2] == [
            "The plan, which takes about 30 minutes:",
            "  train (about 15 minutes)",
        ]
        clock.run(plan)
    found = [(at, re.search(r"about (\d+) minutes left", text)) for at, text in told if at > 120]
    ratios = [60 * int(left[1]) / (now[0] - at) for at, left in found if left]
    assert len(ratios) > 5 and min(ratios) > 1 / 1.5 and max(ratios) < 1.5
