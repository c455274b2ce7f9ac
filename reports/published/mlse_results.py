"""The published results in Tables 7-13 of Masoudnia et al. 2019, matched to systems."""

import re
from collections.abc import Collection, Hashable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from bench.io import selector
from bench.reports.table import DASH, format_mean_sd
from bench.results.labels import strip_hash_suffix

from ..views import SystemView

CITED_PROTOCOL, DAGGER = "own", "†"  # the protocol of the work that the paper cites, and its mark
ENSEMBLES = {"mlse": "trials", "snapshot": "cycles"}
PAPER_MEMBERS = 6
type PaperKey = tuple[str, str, str]  # protocol, method, verifier


def format_wd_label(learn: int) -> str:
    """Return the protocol label of Table 9 for `learn` learning images per writer."""
    return "wd" if learn == 6 else f"wd[learn={learn},references={learn + 4}]"


def format_ensemble_label(verifier: str, members: int = PAPER_MEMBERS) -> str:
    """Return the label of `verifier` on the first `members` of an ensemble."""
    return f"{verifier}[members={members}]"


def get_paper_key(system: SystemView) -> PaperKey:
    """Return the key of `system` in the paper's rows. The first 6 of 12 snapshots are `mlse`."""
    _, protocol, method, verifier = system.labels
    record = system.experiment.method
    members = record.get_parameter(ENSEMBLES.get(record.name, ""))
    if members and method in (record.name, f"mlse[trials={members}]"):
        method = record.name
        name, settings = selector.parse_selector(strip_hash_suffix(verifier))
        if name in ("mv", "usmg") and set(settings) <= {"members"}:
            verifier = format_ensemble_label(
                name, system.verifier.get_parameter("members") or members
            )
    return protocol, method, verifier


@cache
def load_published_rows() -> pd.DataFrame:
    """Read the paper's rows, and add a `key` column comparable with `get_paper_key`."""
    table = pd.read_csv(Path(__file__).with_name("mlse.csv")).fillna({"note": ""})

    def make_key(row: Mapping[Hashable, Any]) -> PaperKey:
        protocol = row["protocol"]
        if protocol == "size-sweep":
            protocol = format_wd_label(int(row["learn"]))
        verifier = "rbf-svm" if row["verifier"] == "SVM" else row["verifier"]
        count = re.match(r"(?:snapshot|first) (\d+)", row["note"])
        if verifier in ("mv", "usmg"):
            verifier = format_ensemble_label(verifier, int(count[1]) if count else PAPER_MEMBERS)
        elif count:
            verifier = f"linear-svm[member={count[1]}]"
        return protocol, row["method"], verifier

    return table.assign(key=pd.Series([*map(make_key, table.to_dict("records"))]))


def get_dataset_rows(system: SystemView, has_writer_selection: bool) -> pd.DataFrame:
    """Return the rows for the dataset of `system`; none for a subset of images or writers."""
    dataset, table = system.experiment.dataset, load_published_rows()
    return table[
        (table["dataset"] == dataset.name) & (dataset.is_complete and not has_writer_selection)
    ]


def filter_rows(rows: pd.DataFrame, key: PaperKey, metric: str = "eer") -> pd.DataFrame:
    """Return the `rows` with this `key` and `metric`."""
    pairs = zip(rows["key"].tolist(), rows["metric"].tolist(), strict=True)
    return rows.iloc[[n for n, pair in enumerate(pairs) if pair == (key, metric)]]


def is_row_of_system(row: Mapping[Hashable, Any], system: SystemView) -> bool:
    """Return whether the published `row` corresponds to `system`.

    A result under the cited work's protocol matches any protocol with equal reference count.
    """
    key, protocol = get_paper_key(system), system.experiment.protocol
    if row["protocol"] != CITED_PROTOCOL:
        return bool(row["key"] == key)
    return bool(
        row["key"][1:] == key[1:] and row["references"] == protocol.get_parameter("references")
    )


def format_first_row(rows: pd.DataFrame) -> str:
    """Format the first of `rows`. A dagger marks the cited work's protocol."""
    if rows.empty:
        return DASH
    row = rows.iloc[0]
    cell = format_mean_sd(row["value"], row["sd"])
    return cell.with_marks(DAGGER) if row["protocol"] == CITED_PROTOCOL else cell


def make_published_note(marks: Collection[str]) -> str:
    """Return the note for a leaderboard's Published column, whose cells contain `marks`."""
    text = "Published: as printed in Masoudnia et al. 2019, and not measured here."
    dagger_note = f" {DAGGER} marks a result under the cited work's own protocol."
    return text + dagger_note if DAGGER in marks else text


def format_published_eer(rows: pd.DataFrame, system: SystemView) -> str:
    """Format the published EER of `system`, given the `rows` of its dataset."""
    # GPDS has a result for 2,500 writers and then one for the full dataset.
    rates = rows[rows["metric"] == "eer"][::-1]
    records = rates[["key", "protocol", "references"]].to_dict("records")
    indices = [index for index, row in enumerate(records) if is_row_of_system(row, system)]
    return format_first_row(rates.iloc[indices])
