"""`bench.verify`: the verdicts for one writer, with an optional explanation plot."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import convert_system_exit
from ..verification.input_files import (
    Paths,
    check_signatures,
    list_image_files,
    list_reference_files,
)
from ..verification.verdicts import Verification
from ..verification.verification import Model, Signer


@convert_system_exit()
def verify(
    model: str | Path | None = None,
    references: Paths = (),
    queries: Paths = (),
    device: str = "auto",
    method: str | Path | None = None,
    why: str | Path | None = None,
    far: float | None = None,
    box: Sequence[int] | None = None,
) -> Verification:
    """Load a model, enrol a writer, and verify each query.

    Args:
        model: The directory that `train` or `calibrate` wrote. Default: the built-in rule.
        references: The writer's genuine scans, as image files or directories.
        queries: The questioned scans, as image files or directories.
        device: `auto`, which selects CUDA if available, or `cpu`, `cuda:1` and so on.
        method: The Python file of the model's method, if that is not installed.
        why: A .png, .svg or .pdf to write. It plots each query with its nearest reference, and
            marks the points with the highest matching cost.
        far: The percentage of skilled forgeries to accept. Default: the model's thresholds.
        box: X, Y, width and height in pixels. Only this region of each query is read.
    """
    loaded = Model(model, device, method, far)
    reference_paths, exclusions = list_reference_files(references)
    query_paths = list_image_files(queries, "query")
    plot = None
    if why:
        from ..reports.plots.explanation_plot import ExplanationPlot  # matplotlib is slow to import

        plot = ExplanationPlot(Path(why), len(query_paths))
    results, template = loaded.reader.read_references(reference_paths)
    results += loaded.reader.read_queries(query_paths, template, box)
    signatures = check_signatures(reference_paths + query_paths, results)
    query_signatures = signatures[len(reference_paths) :]
    enrolled = dict(zip(reference_paths, signatures, strict=False))
    signer = Signer(loaded, enrolled, template, exclusions)
    result = signer.verify_signatures(query_paths, query_signatures)
    if plot:
        for query, signature in zip(result.queries, query_signatures, strict=True):
            differences = signer.find_differences(signature.page)
            plot.add_row(query, signer.references[differences.nearest], differences)
        plot.save()
    return result
