"""`bench.run`, whose summary a notebook displays as a leaderboard."""

from collections.abc import Callable
from functools import wraps

from ..execution import runner
from ..results.systems import load_systems


class RunSummary(runner.RunSummary):
    """The outcome of a run. A notebook displays its leaderboard."""

    def _repr_html_(self) -> str:
        from ..reports.report import make_brief_tables  # slow to import
        from ..reports.tables.leaderboard import make_leaderboards

        leaderboards = make_leaderboards(load_systems(self.out, only=self.experiments))
        return "".join(table._repr_html_() for table in make_brief_tables(leaderboards))


def _add_leaderboard[**P](function: Callable[P, runner.RunSummary]) -> Callable[P, RunSummary]:
    @wraps(function, assigned=("__name__", "__qualname__", "__doc__"))
    def call_function(*args: P.args, **kwargs: P.kwargs) -> RunSummary:
        return RunSummary(**vars(function(*args, **kwargs)))

    return call_function


run = _add_leaderboard(runner.run)
