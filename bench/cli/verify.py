"""`bench verify`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ..errors import InputError, format_count, format_list
from ..model_format.operating_point import OperatingPoint
from ..verification.odds import format_odds
from .options import AsJson, Device, MethodFile
from .printing import print_columns, print_json, print_output
from .train import RANDOM_ONLY_NOTE, RATES, Far, ModelDirectory, format_rate

if TYPE_CHECKING:
    from ..verification.verdicts import Verification
    from ..verification.verification import Model

DISCLAIMER = "A verdict is no proof of authorship."


def verify_signatures(
    queries: Annotated[
        list[Path] | None, Argument(help="Questioned scans, or directories of them.")
    ] = None,
    reference: Annotated[
        list[Path] | None, Option(help="The person's genuine scans, or a directory.")
    ] = None,
    model: ModelDirectory = None,
    far: Far = None,
    why: Annotated[
        Path | None, Option(help="Draw where each query differs, to a .png, .svg or .pdf.")
    ] = None,
    box: Annotated[
        str | None,
        Option(metavar="X,Y,W,H", help="Read only this part of each query, in pixels."),
    ] = None,
    people: Annotated[
        Path | None, Option(help="For a batch: a directory of references for each person.")
    ] = None,
    claims: Annotated[
        Path | None, Option(help="For a batch: a table with the columns writer and path.")
    ] = None,
    to: Annotated[Path | None, Option(help="For a batch: the .csv file of verdicts.")] = None,
    method: MethodFile = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Enrol a person from a few scans, and judge each query. Exit 0 only if all are accepted."""
    from ..api.verify import verify
    from ..preprocessing.boxes import parse_box
    from ..verification.verification import Model

    if people or claims or to:
        if not (people and claims and to):
            raise InputError("a batch needs all of --people, --claims and --to")
        if queries or reference or why or box or as_json:
            raise InputError("a batch takes no queries, --reference, --why, --box or --json")
        _verify_batch(Model(model, device, method, far), people, claims, to)
        return
    if not (reference and queries):
        raise InputError(
            "name a person's genuine scans and the scans to check, as in "
            "`bench verify --reference ann/ -- query.jpg`"
        )
    crop_box = None if box is None else parse_box(box)
    result = verify(model, reference, queries, device, method, why, far, crop_box)
    (print_json if as_json else _print_verification)(result)
    if not all(query.accepted for query in result.queries):
        raise Exit(1)


def _verify_batch(model: Model, people: Path, claims: Path, to: Path) -> None:
    from ..verification.claims import verify_claims
    from ..verification.input_files import UNEXPECTED_ERROR_PREFIX

    table = verify_claims(people, claims, to, model)
    counts = table["verdict"].value_counts()
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
    print_output(f"Wrote {to} with {format_count(len(table), 'claim')}: {verdicts}.")
    reference_counts, dataset = table["references"].dropna(), model.saved.metadata.rates.dataset
    if len(reference_counts):
        print_output(
            "Unless a row's reasons say otherwise, these rates hold for the commonest case:"
        )
        point = model.operating[: reference_counts.mode()[0]][-1]
        _print_rates(point, dataset.label, dataset.is_synthetic)
    if table["reasons"][table["verdict"] == "error"].str.contains(UNEXPECTED_ERROR_PREFIX).any():
        raise Exit(2)
    if list(counts.index) != ["accept"]:
        raise Exit(1)


def _print_verification(result: Verification) -> None:
    rows = []
    for query in result.queries:
        # Otherwise the first reason only repeats the verdict.
        notes = query.reasons[0 if query.verdict == "undecided" else 1 :]
        notes += [f"removed {', '.join(query.removed)}"] * bool(query.removed)
        note = f"({'; '.join(notes)})" if notes else ""
        rows.append(
            (query.verdict, query.format_evidence(), query.path, query.format_position(), note)
        )
    print_columns(rows)
    print_output(f"\nReferences: {format_list(result.references, 12)}")
    for path, position in result.registered_references.items():
        print_output(f"Aligned with the others: {path} ({position.format_position()})")
    for path, reason in result.why_unused.items():
        print_output(f"Not used: {path} ({reason})")
    if len(result.references) > (measured := result.operating.references):
        print_output(
            f"The model's data had too few signatures per person to measure more than "
            f"{format_count(measured, 'reference')}, so each score is a mean over sets of that "
            f"size."
        )
    if result.familiar is False:
        print_output(
            f"These scans are unlike those of {result.dataset}, so no error rate is known for "
            "them. With a few other people's signatures from the same source, run:\n"
            "  bench calibrate --model MODEL --data DIRECTORY --out NEW_MODEL"
        )
        return
    _print_rates(result.operating, result.dataset, result.synthetic)
    if result.familiar is None and not result.operating.ranges:
        print_output(
            "This model keeps no record of its scans, so it cannot tell whether these rates hold "
            "for yours. Train it again, or run `bench calibrate`."
        )


def _print_rates(point: OperatingPoint, dataset: str, synthetic: bool) -> None:
    references = format_count(point.references, "reference")
    if point.reject_below is not None:
        print_output(
            "The ratio says how much likelier the query is from this person than from a skilled\n"
            f"forger. The built-in rule accepts from {format_odds(point.threshold)} and rejects "
            f"below {format_odds(point.reject_below)}. With {references},\n"
            f"on collections left out of its fit ({dataset}), it gave:"
        )
        rates = {name: text for name, (text, _) in RATES.items()} | {"undecided": "undecided"}
        spans = {name: "{:.1f} to {:.1f}%".format(*span) for name, span in point.ranges.items()}
        print_columns([(text, spans[name]) for name, text in rates.items()], "  ")
        print_output(
            "Your scans may differ more. `bench calibrate` on local signatures gives firm rates."
        )
    else:
        print_output(
            f"Threshold {point.threshold:+.4f} for {references}. On "
            f"{format_count(point.writers, 'held-out writer')} of {dataset}, it gave"
            + (", with 95% intervals over writers:" if point.intervals else ":")
        )
        rows = [
            (text, format_rate(point, name), f"of {format_count(count, 'trial')}")
            for name, (text, trials) in RATES.items()
            if (count := getattr(point, trials))
        ]
        print_columns(rows, "  ")
    if point.far_skilled is None:
        print_output(RANDOM_ONLY_NOTE)
    if synthetic:
        print_output("That set is synthetic, so these rates say nothing of real signatures.")
    print_output(DISCLAIMER)
