"""Running the plan's steps, and telling the user what is being done and how long is left."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_ext.errors import describe_time
from fairseq_ext.fitting.steps import Step, Workspace
from fairseq_ext.lists.scorer import Progress

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 60
_TRUST_IN_THE_PLAN = 30  # In seconds. The estimates count as much as so long a measurement.


class Task(NamedTuple):
    """Steps that share a line of the plan, whose `title` says in a user's words what they do."""

    title: str
    steps: list[Step]


def steps_of(tasks: Iterable[Task]) -> list[Step]:
    return [step for task in tasks for step in task.steps]


class Countdown:
    """The time left is the estimate for the steps to come, times how slow the steps so far were."""

    def __init__(self, space: Workspace, progress: Progress) -> None:
        self._space, self._progress = space, progress
        self._to_come: dict[Path, float] = {}
        self._done = self._current = 0.0  # Estimates: of the finished steps, and of this one.
        self._start = self._last_line = time.monotonic()
        self._title = ""

    def announce(self, plan: Sequence[Task]) -> None:
        self.expect(plan)
        if not self._to_come:
            logger.info("Nothing has changed, so every step is reused.")
            return
        logger.info("The plan, which takes %s:", describe_time(sum(self._to_come.values())))
        lines: dict[str, list[float]] = {}
        for title, steps in plan:
            if any(step.title for step in steps):
                costs = [self._to_come.get(step.output, 0) for step in steps if step.title]
                lines.setdefault(title, []).extend(filter(None, costs))
        for title, costs in lines.items():
            logger.info("  %s (%s)", title, describe_time(sum(costs)) if costs else "reused")
        self._start = time.monotonic()

    def expect(self, rest: Sequence[Task]) -> None:
        """Take these as the tasks that are left."""
        self._to_come = {s.output: s.seconds() for s in self._space.outdated(steps_of(rest))}

    def run(self, tasks: Iterable[Task]) -> None:
        for title, steps in tasks:
            for step in steps:
                self._current = self._to_come.pop(step.output, 0.0)
                if step.title and not self._space.is_current(step):
                    self._begin(title, step)
                self._space.run(step)
                self._done += self._current

    def watch(self, items: Iterable[Any], unit: str, total: int) -> Iterator[Any]:
        """Pass on a step's items, as a `Progress` does, with the time left now and then."""
        for done, item in enumerate(self._progress(items, unit, total), 1):
            yield item
            if time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
                self._tell(f"  {done:,} of {total:,} {unit}", done / total)

    def seconds_left(self, share_of_step: float) -> float:
        done = self._done + share_of_step * self._current
        slowness = (time.monotonic() - self._start + _TRUST_IN_THE_PLAN) / (
            done + _TRUST_IN_THE_PLAN
        )
        return slowness * (sum(self._to_come.values()) + (1 - share_of_step) * self._current)

    def _begin(self, title: str, step: Step) -> None:
        if title != self._title:
            self._title = title
            self._tell(title, 0)
        logger.debug("%s ...", step.title)

    def _tell(self, what: str, share_of_step: float) -> None:
        logger.info("%s (%s left in all)", what, describe_time(self.seconds_left(share_of_step)))
        self._last_line = time.monotonic()
