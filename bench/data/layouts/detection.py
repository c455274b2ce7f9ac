"""Detection of the layout that matches a set of paths."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath

from ...errors import format_list
from .definitions import GROUP_NAMES, LAYOUTS, SPLIT, Layout
from .errors import make_layout_error
from .kind_names import is_forgery_directory, is_forgery_stem
from .listing import Listing, fold_name
from .validation import find_ambiguity


@dataclass(frozen=True)
class _Label:
    kind: str
    group: str
    writer: str
    parent: str  # the leading directories that the rule did not match


def list_by_layout(paths: list[str], location: str) -> Listing:
    """Parse `paths` by the layout that matches them. `location` names the dataset in errors."""
    if (choice := _choose_layout(paths)) is None:
        raise make_layout_error(location, paths, "its names fit no known layout")
    layout, labels = choice
    if not layout.is_public:
        labels = _select_largest_tree(labels, paths, location)
    groups = {label.group for label in labels.values()}
    rows = [
        (path, f"{label.group}/" * (len(groups) > 1) + label.writer, label.kind)
        for path, label in labels.items()
    ]
    if not layout.is_public and (
        reason := find_ambiguity(rows, genuine_assumed=layout is LAYOUTS[-1])
    ):
        raise make_layout_error(location, paths, reason)
    script = groups.pop() if len(groups) == 1 and layout.name == "bhsig260" else ""
    parents = {path: label.parent for path, label in labels.items()}
    return Listing(
        layout=f"{layout.name}-{script}" if script else layout.name,
        rows=rows,
        unmatched_paths=[path for path in paths if path not in labels],
        parent_directories=parents if len(set(parents.values())) > 1 else {},
    )


def find_layout_forgeries(paths: list[str]) -> list[str]:
    """Return the `paths` that a supported layout labels as other than genuine."""
    labels = choice[1] if (choice := _choose_layout(paths)) else {}
    return [path for path, label in labels.items() if label.kind != "genuine"]


def _choose_layout(paths: list[str]) -> tuple[Layout, dict[str, _Label]] | None:
    """Return the first layout that matches at least a third of `paths`, with its labels.

    A custom directory may contain files named as in a public dataset. A later layout is therefore
    preferred if it matches more paths and agrees on the common ones.
    """
    choice: tuple[Layout, dict[str, _Label]] | None = None
    for layout in LAYOUTS:
        if choice and (len(choice[1]) == len(paths) or not choice[0].is_public):
            break
        if choice and layout.is_public:
            continue
        labels = _apply_layout(layout, paths)
        forgery_count = sum(label.kind != "genuine" for label in labels.values())
        # Dates match NFI's forgery rule by chance, but rarely its genuine rule.
        both_kinds = 0 < forgery_count <= (0.9 if layout.is_public else 1) * len(labels)
        if len(labels) < len(paths) / 3 or (layout.needs_forgeries and not both_kinds):
            continue
        if not choice or (both_kinds and _is_consistent_superset(labels, choice[1])):
            choice = layout, labels
    return choice


def _is_consistent_superset(labels: dict[str, _Label], earlier: dict[str, _Label]) -> bool:
    """Return whether `labels` strictly extends `earlier`, with the same kinds and writers."""
    if not labels.keys() > earlier.keys():
        return False
    writers = {
        (old.group, old.writer, fold_name(labels[path].writer)) for path, old in earlier.items()
    }
    one_to_one = len(writers) == len({w[:2] for w in writers}) == len({w[2] for w in writers})
    return one_to_one and all(labels[path].kind == old.kind for path, old in earlier.items())


def _apply_layout(layout: Layout, paths: list[str]) -> dict[str, _Label]:
    """Return the label of each of `paths` that `layout` matches."""
    rules = [(kind, re.compile(rf"(?:^|/){rule}$", re.I)) for kind, rule in layout.rules]
    labels = {}
    for path in paths:
        stripped = re.sub(r" *(/) *", r"\1", path).strip()
        for kind, rule in rules:
            if match := rule.search(stripped):
                if kind != "genuine" or not _has_forgery_marker(layout, stripped):
                    group = (match.groupdict().get("group") or "").lower()
                    writer, parent = match["writer"].strip(), stripped[: match.start()]
                    labels[path] = _Label(kind, GROUP_NAMES.get(group, group), writer, parent)
                break
    return labels


def _has_forgery_marker(layout: Layout, path: str) -> bool:
    """Return whether `path`, which `layout` labels genuine, also has a forgery marker."""
    name = PurePosixPath(path)
    if is_forgery_directory(name.parts[:-1]):
        return True
    # In a directory marked genuine, a single letter is more likely an initial.
    return not layout.is_public and is_forgery_stem(name.stem, match_letters=layout is LAYOUTS[-1])


def _select_largest_tree(
    labels: dict[str, _Label], paths: list[str], location: str
) -> dict[str, _Label]:
    """Select the images whose writer directories share a parent, ignoring `train` and `test`."""
    trees: dict[tuple[str, ...], dict[str, _Label]] = defaultdict(dict)
    for path, label in labels.items():
        parts = filter(None, fold_name(label.parent).split("/"))
        trees[tuple(part for part in parts if not re.fullmatch(SPLIT, part))][path] = label
    largest = max(trees.values(), key=len)
    if len(largest) <= len(labels) * 0.75:
        directories = format_list("/".join(tree) or "." for tree in trees)
        reason = f"it is not clear whether {directories} are writers, kinds, sessions or datasets"
        raise make_layout_error(location, paths, reason)
    return largest
