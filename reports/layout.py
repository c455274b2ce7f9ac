"""The `[report]` table of a study file: the selection, order and names of rows and columns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from bench.errors import InputError, format_list, make_unknown_name_error
from bench.plugins.entry_points import find_study_files
from bench.plugins.studies import format_validation_error, read_toml
from bench.results.labels import strip_absolute_paths
from bench.results.systems import System
from bench.stats.metrics import METRICS

from .costs import COST_TITLES
from .published.figures import PublishedFigure
from .views import DisplayOptions, RowName, SystemView

TITLES = {name: metric.title for name, metric in METRICS.items() if not metric.threshold_of}


class Layout(BaseModel):
    """`methods`, `datasets` and `metrics` map keys to display names. Empty selects all."""

    model_config = ConfigDict(extra="forbid")

    methods: dict[str, RowName] = {}
    datasets: dict[str, str] = {}
    metrics: dict[str, str] = {}
    captions: dict[str, str] = {}  # by a table's or a plot's file name
    baseline: str = ""  # the row that the others are compared with
    published: bool = True  # whether tables include the published figures in the package
    cited: list[PublishedFigure] = []

    @field_validator("methods", "datasets", "metrics", mode="before")
    @classmethod
    def _convert_list_to_dict(cls, value: object) -> object:
        return dict.fromkeys(map(str, value), "") if isinstance(value, list) else value

    def get_metric_titles(self) -> dict[str, str]:
        """Map the selected metrics to their column titles."""
        return self._get_titles(TITLES) or {"eer": TITLES["eer"]}

    def get_cost_titles(self) -> dict[str, str]:
        """Map the selected costs to their column titles."""
        return self._get_titles(COST_TITLES)

    def _get_titles(self, defaults: dict[str, str]) -> dict[str, str]:
        return {
            name: title or defaults[name]
            for name, title in self.metrics.items()
            if name in defaults
        }

    def apply_to(self, systems: Sequence[System]) -> list[SystemView]:
        """Return views of `systems` on the selected datasets, with their order and names.

        Unselected methods get `is_hidden`. Shipped rows do only if `methods` names one of them.
        """
        views = [SystemView.from_system(system) for system in systems]
        for figure in self.cited:
            figure.check_against(views)
        names = {
            key: DisplayOptions(n, name) for n, (key, name) in enumerate(self.datasets.items())
        }
        datasets = zip(views, _find_displays(views, "dataset", names), strict=True)
        views = [
            replace(view, dataset_display=display or DisplayOptions())
            for view, display in datasets
            if display or not names
        ]
        names = {
            key: DisplayOptions(n, name.to_text(key))
            for n, (key, name) in enumerate(self.methods.items())
        }
        methods = [*zip(views, _find_displays(views, "method", names), strict=True)]
        selects_shipped = any(view.is_shipped and display for view, display in methods)
        verifiers = defaultdict(set)
        for view, display in methods:
            if display and not view.is_ensemble_subset:
                verifiers[view.labels[:3], display.name].add(view.verifier.label)

        def apply_display(view: SystemView, display: DisplayOptions | None) -> SystemView:
            if display is None:
                is_hidden = selects_shipped if view.is_shipped else bool(names)
                return replace(view, method_display=DisplayOptions(len(names)), is_hidden=is_hidden)
            is_shared = bool(verifiers[view.labels[:3], display.name] - {view.verifier.label})
            return replace(view, method_display=replace(display, is_shared=is_shared))

        views = [apply_display(*pair) for pair in methods]
        return _mark_baseline(views, self.baseline) if self.baseline else views


def load_layout(file: str | Path | None) -> Layout:
    """Read the layout of a TOML `file` or an installed study. None gives the default."""
    if file is None:
        return Layout()
    file = find_study_files().get(str(file), Path(file))
    try:
        layout = Layout.model_validate(read_toml(file).get("report", {}))
    except ValidationError as error:
        raise InputError(f"{file}, in [report]: {format_validation_error(error)}") from None
    for name in layout.metrics.keys() - TITLES.keys() - COST_TITLES.keys():
        raise make_unknown_name_error("metric", name, TITLES | COST_TITLES)
    return layout


def _get_dataset_keys(system: SystemView) -> list[str]:
    return [system.dataset_label, system.experiment.dataset.name]


def _get_method_keys(system: SystemView) -> list[str]:
    _, _, method, verifier = system.labels
    return [f"{method} + {verifier}", method]


def _normalise_key(key: str) -> str:
    return strip_absolute_paths(key).replace(".py", "").casefold()


def _mark_baseline(systems: Sequence[SystemView], name: str) -> list[SystemView]:
    """Set `is_baseline` on the one row called `name` for each dataset and protocol."""

    def get_keys(system: SystemView) -> list[str]:
        return [] if system.is_hidden else [*_get_method_keys(system), system.method_display.name]

    views = [
        replace(s, is_baseline=_normalise_key(name) in map(_normalise_key, get_keys(s)))
        for s in systems
    ]
    rows = defaultdict(list)
    for system in views:
        if system.is_baseline:
            rows[system.labels[:2]].append(repr(_get_method_keys(system)[0]))
    if not rows:
        shown = {key for system in systems for key in get_keys(system) if key}
        raise make_unknown_name_error("baseline among the rows of [report]:", name, shown)
    for (dataset, protocol), candidates in rows.items():
        if len(candidates) > 1:
            raise InputError(
                f"the baseline {name!r} has several rows on {dataset} under {protocol}; write one "
                f"of {format_list(sorted(candidates))}"
            )
    return views


def _find_displays(
    systems: Sequence[SystemView], kind: str, names: Mapping[str, DisplayOptions]
) -> list[DisplayOptions | None]:
    """Return the entry of `names` for each of `systems`. `kind` is "dataset" or "method"."""
    keys = [*map(_get_dataset_keys if kind == "dataset" else _get_method_keys, systems)]
    available_keys = {key for system_keys in keys for key in system_keys}
    for key in names:
        if _normalise_key(key) not in set(map(_normalise_key, available_keys)):
            raise make_unknown_name_error(f"{kind} in [report]:", key, available_keys)
    displays = {_normalise_key(key): display for key, display in names.items()}
    return [
        next(filter(None, (displays.get(_normalise_key(key)) for key in system_keys)), None)
        for system_keys in keys
    ]
