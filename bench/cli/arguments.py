"""Multi-value options, which typer supports only as repeated options."""

from itertools import takewhile
from pathlib import Path

from ..errors import InputError

MULTI_VALUE_OPTIONS = {
    "run": ("--method", "--protocol", "--verifier", "--data"),
    "report": ("--format",),
    "verify": ("--reference",),
}
REPORT_FORMATS = ("md", "csv", "latex", "html")
VERIFY_FLAGS = ("--json", "--help", "--")  # of `verify`; its other options take one value


def expand_multi_value_options(arguments: list[str]) -> list[str]:
    """Rewrite `arguments` such as `run --method a b` to `run --method a --method b`."""
    names = [argument.partition("=")[0] for argument in arguments]
    if names.count("--data") > 1 and names[0] != "run":
        raise InputError(f"`bench {names[0]}` takes one --data")
    if not arguments or arguments[0] not in MULTI_VALUE_OPTIONS:
        return arguments
    command, *rest = arguments
    groups: list[list[str]] = [[command]]  # each option with the values that follow it
    for argument in rest:
        if argument.startswith("--") and groups[-1][0] != "--":
            groups.append(argument.split("=", 1))
        else:
            groups[-1].append(argument)
    queries = _split_off_queries(groups) if command == "verify" else []
    result = [command, *groups[0][1:], *queries]
    for option, *values in groups[1:]:
        if option in MULTI_VALUE_OPTIONS[command] and values:
            count = len(values)
            if option == "--format":  # results directories may follow the formats
                count = 1 + len(list(takewhile(REPORT_FORMATS.__contains__, values[1:])))
            result += [part for value in values[:count] for part in (option, value)]
            result += values[count:]
        else:
            result += [option, *values]
    return result


def _split_off_queries(groups: list[list[str]]) -> list[str]:
    """Remove and return the queries, if no option separates them from the references."""
    references = [group for group in groups if group[0] == "--reference"]
    others = [group for group in groups[1:] if group[0] != "--reference"]
    queries_first = len(groups[0]) > 1
    queries_after_an_option = any(
        len(group) > (1 if group[0] in VERIFY_FLAGS else 2) for group in others
    )
    if queries_first or queries_after_an_option or not references or len(references[-1]) < 3:
        return []
    paths = [Path(value) for value in references[-1][1:]]
    repeated = len(references) > 1 and all(len(group) == 2 for group in references[:-1])
    if repeated or len(paths) == 2 or (paths[0].is_dir() and not paths[1].is_dir()):
        count = 1
    else:
        count = len(list(takewhile(lambda path: path.parent == paths[0].parent, paths)))
    if count == len(paths):
        raise InputError("cannot tell the references from the queries; put -- before the queries")
    queries = references[-1][1 + count :]
    del references[-1][1 + count :]
    return queries
