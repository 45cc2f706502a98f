"""How far along a search is, for methods that go on for as long as they may."""

from botorch_bed.core.clock import cut_short
from botorch_bed.methods.task import Task

_FINAL_SHARE, _MOST_FINAL = 0.15, 20_000
_UNLIMITED = 10**12


class Pace:
    """Splits a task's simulations into `count` for the search and `final` for a last critic.

    With `max_seconds` alone the search has no limit but the clock. With neither limit it has
    `default` simulations.
    """

    def __init__(self, task: Task, default: int) -> None:
        total = task.budget(default if task.max_seconds is None else _UNLIMITED)
        self.task, self.start = task, task.runner.num_simulations
        self.final = min(_MOST_FINAL, int(_FINAL_SHARE * total))
        self.count = total - self.final

    def affords(self, count: int) -> bool:
        """Whether there is time left, and room for this many more simulations."""
        spent = self.task.runner.num_simulations - self.start
        left = self.task.runner.affordable(_UNLIMITED) - self.task.reserve - self.final
        return count <= min(left, self.count - spent) and self.progress() < 1

    def progress(self) -> float:
        """From 0 to 1, by simulations or by the latest checkpoint's time, whichever is further."""
        task = self.task
        done = (task.runner.num_simulations - self.start) / self.count
        if task.max_seconds and task.history:
            spent = task.history[-1].seconds / task.max_seconds
            if spent > max(done, 0.5):
                cut_short()
            done = max(done, spent)
        return min(1.0, done)
