"""The last section of a report: commands, seeds, versions and dataset hashes to reproduce it.

Commands are reconstructed from the stored records, not from the command line: a run may come
from a notebook, and several commands may each have added runs or a verifier.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from natsort import natsorted

from bench.benchmark.rows import load_baseline_manifest
from bench.benchmark.trials import BENCHMARK_NAME
from bench.errors import format_list
from bench.execution.source_snapshot import SNAPSHOT_DIRECTORY
from bench.io import selector
from bench.io.records import DatasetRecord, PluginRecord
from bench.plugins.entry_points import get_entry_points
from bench.reports.table import Table
from bench.results.labels import strip_hash_suffix

from ..cells import format_system_name
from ..views import SystemView

type Arguments = tuple[str, ...]
PATH_HASH = re.compile(r'#[0-9a-f]{4,6}(?=[,\]"])')  # in a label, after a file's name
SAVED_MODEL = "model:"
PATHS_NOTE = (
    "In these commands, put the path of your copy in place of a dataset's name. Its hash covers "
    "the pixels and the labels, so your report shows the same hash if you have the same data."
)


def make_rerun_table(systems: Sequence[SystemView], report_options: Sequence[str]) -> Table:
    """Return the commands that recompute `systems`, and their report with `report_options`."""
    local = [system for system in systems if not system.is_shipped] or systems
    completed = [s for s in local if s.folds and not (s.is_selected_on_validation or s.is_hidden)]
    oldest_first = sorted(local, key=lambda system: system.experiment.declared_at)
    newest = {s.experiment.protocol.name: s.experiment.protocol.code_hash for s in oldest_first}
    seeds: dict[tuple[str, str, str], set[int]] = defaultdict(set)
    for system in completed:
        for dataset in (system.experiment.dataset, system.experiment.protocol.learning_data):
            if dataset:
                row = dataset.label, dataset.hash, str(dataset.image_count)
                seeds[row].update(fold.seed for fold in system.folds)
    computed = [system for system in completed if not system.experiment.external]

    def get_code_version(system: SystemView) -> Arguments:
        """Return the plugins' code hashes if any has run with newer code since, else ()."""
        _, protocol, method = system.experiment.parts
        is_older = system.has_older_code or protocol.code_hash != newest[protocol.name]
        return tuple(p.name + p.code_hash for p in (protocol, method, system.verifier) if is_older)

    versions = defaultdict(list)
    for system in sorted(computed, key=lambda system: system.experiment.declared_at):
        versions[get_code_version(system)].append(system)
    current = versions.pop((), [])
    # The newest code runs last, so that the same rows are marked as older code.
    commands = [c for group in versions.values() for c in _make_run_commands(group, group[0])]
    commands += [*_make_run_commands(current, None), ["bench", "report", *report_options]]
    older = [system for group in versions.values() for system in group]
    return Table(
        name="rerun",
        title="How to run this again",
        header=["Dataset", "Hash", "Images", "Seeds"],
        rows=[[*row, ", ".join(map(str, sorted(seeds[row])))] for row in natsorted(seeds)],
        text_column_count=2,
        commands=[*map(shlex.join, commands)],
        notes=[PATHS_NOTE, *_make_code_notes(completed, older), *_make_version_notes(computed)],
    )


def _make_run_commands(
    systems: Sequence[SystemView], snapshot_of: SystemView | None
) -> Iterator[list[str]]:
    """Yield `bench run` commands, merging methods, protocols and verifiers where possible.

    Plugin files are those in the source snapshot of `snapshot_of`, or else the working copies.
    """
    directory = ""
    if snapshot_of:
        directory = f"results/{snapshot_of.directory.name}/{SNAPSHOT_DIRECTORY}/"
    yield from _make_benchmark_commands(systems, directory)
    verifiers = _group_values(
        (
            (
                options,
                _format_selector(system.experiment.protocol, directory),
                _format_selector(system.experiment.method, directory),
            ),
            _format_selector(system.verifier, directory),
        )
        for system in systems
        if not system.benchmark_info
        for options in _make_seed_options(system)
    )
    methods = _group_values(
        ((options, protocol, names), method)
        for (options, protocol, method), names in verifiers.items()
    )
    protocols = _group_values(
        ((options, names, verifier_group), protocol)
        for (options, protocol, verifier_group), names in methods.items()
    )
    for (options, method_group, verifier_group), protocol_group in natsorted(protocols.items()):
        plugins = ["--method", *method_group, "--protocol", *protocol_group]
        yield ["bench", "run", *plugins, "--verifier", *verifier_group, *options]


def _make_benchmark_commands(systems: Sequence[SystemView], directory: str) -> Iterator[list[str]]:
    """Yield the commands for the benchmark's rows in `systems`, with plugins in `directory`."""
    runs: dict[tuple[str, Arguments, str], dict[str, set[str]]] = defaultdict(dict)
    for system in systems:
        if not (info := system.benchmark_info):
            continue
        dataset, protocol, method = system.experiment.parts
        options: Arguments = ("--runs", str(system.run_count), *_make_precision_options(system))
        if info.training_data and method.label not in load_baseline_manifest():
            options += ("--training-data", info.training_data)
        verifiers = runs[dataset.name, options, _format_selector(method, directory)]
        verifiers.setdefault(protocol.label, set()).add(
            _format_selector(system.verifier, directory)
        )
    requests = []
    for (name, options, method_selector), verifiers in runs.items():
        # --verifier applies to every protocol, so any others are the method's defaults.
        common = set.intersection(*verifiers.values())
        if common:
            requests.append(((name, ("--verifier", *sorted(common), *options)), method_selector))
        if set.union(*verifiers.values()) != common:
            requests.append(((name, options), method_selector))
    methods = _group_values(requests)
    datasets = _group_values(((group, options), name) for (name, options), group in methods.items())
    for (group, options), names in datasets.items():
        arguments = ["--method", *group, "--data", *names, *options]
        yield ["bench", "run", "--study", BENCHMARK_NAME, *arguments]


def _make_precision_options(system: SystemView) -> Arguments:
    precision = system.experiment.precision
    return ("--precision", precision) * (precision != "auto")


def _group_values[Key: Hashable](pairs: Iterable[tuple[Key, str]]) -> dict[Key, Arguments]:
    groups = defaultdict(set)
    for key, value in pairs:
        groups[key].add(value)
    return {key: tuple(natsorted(values)) for key, values in groups.items()}


def _format_selector(plugin: PluginRecord, directory: str) -> str:
    label = PATH_HASH.sub("", strip_hash_suffix(plugin.label))
    file = plugin.source_file and directory + plugin.source_file
    return (file or plugin.name.removeprefix(SAVED_MODEL)) + label.removeprefix(plugin.name)


def _make_seed_options(system: SystemView) -> Iterator[Arguments]:
    data = _make_data_options(system.experiment.dataset)
    for seed in {fold.seed for fold in system.folds}:
        runs = max(int(f.run[1].removeprefix("run")) for f in system.folds if f.seed == seed)
        yield (*data, "--runs", str(runs), "--seed", str(seed), *_make_precision_options(system))


def _make_data_options(dataset: DatasetRecord) -> Arguments:
    label = strip_hash_suffix(dataset.label)
    name = label.removesuffix(selector.format_selector("", dataset.options))
    name += dataset.label.removeprefix(label)  # datasets that share a name get separate commands
    values = ["--data", name, *(["--pattern", dataset.pattern] if dataset.pattern else [])]
    for option, value in dataset.options.items():
        values += [f"--{option.replace('_', '-')}", *[value] * isinstance(value, str)]
    return (*values, *["--skip-bad"] * bool(dataset.skipped_files))


def _make_code_notes(systems: Sequence[SystemView], older: Sequence[SystemView]) -> list[str]:
    """Return notes on the location of user code, and on rows that no command reproduces."""
    plugins = [
        (kind, plugin)
        for system in systems
        if not system.experiment.external
        for kind, plugin in (
            ("methods", system.experiment.method),
            ("protocols", system.experiment.protocol),
            ("verifiers", system.verifier),
        )
    ]
    names_by_note = {
        "Results that are not compact hold a copy of the study and of these files, in each "
        "experiment's directory under code/:": [p.source_file for _, p in plugins if p.source_file],
        "The results hold no copy of these, so ask their author for them:": [
            plugin.name
            for kind, plugin in plugins
            if not plugin.source_file and plugin.name not in get_entry_points(kind)
        ],
        "These ran with older code, so their commands come first and name the stored copy of a "
        "plugin file. Without such a copy, a command gives the figures of the current code:": [
            *map(format_system_name, older)
        ],
        "The scores of these were imported, so no command here makes them:": [
            format_system_name(system) for system in systems if system.experiment.external
        ],
    }
    return [
        f"{text} {format_list(distinct, len(distinct))}."
        for text, names in names_by_note.items()
        if (distinct := sorted(set(names)))
    ]


def _make_version_notes(systems: Sequence[SystemView]) -> list[str]:
    """Return one note per set of library versions, naming its methods if there are several."""
    methods = _group_values(
        (
            ", ".join(f"{library} {version}" for library, version in fold.log.versions.items()),
            system.experiment.method.name,
        )
        for system in systems
        for fold in system.folds
    )
    return [
        f"Versions{f' for {format_list(names, len(names))}' * (len(methods) > 1)}: {versions}."
        for versions, names in sorted(methods.items())
    ]
