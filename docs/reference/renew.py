"""Add results to a reference directory, and regenerate its reports.

python docs/reference/renew.py                   regenerate all reports
python docs/reference/renew.py cross --add new   first merge the results in `new` into `cross`
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import bench
from bench.reports import render
from bench.reports.report import Report
from bench.results.experiment import read_experiments
from bench.results.versions import get_row_key

REFERENCE_DIRECTORY = Path(__file__).parent


def write_report(directory: Path) -> None:
    """Write report.md, and redraw the plots that already exist in `directory`."""
    report = Report(directory / "results")
    *tables, rerun = report.tables()
    text = render.render_markdown(tables)
    for plot in report.plots():
        if (file := directory / f"plots/{plot.name}.png").exists():
            file.write_bytes(plot.render_image("png"))
            text += f"\n![{render.escape_markdown(plot.title)}](plots/{file.name})\n"
    (directory / "report.md").write_text(
        f"{text}\n{render.render_markdown([rerun])}", encoding="utf-8"
    )


def merge_results(results: Path, directory: Path) -> None:
    """Merge `results` into `directory`, skipping floor experiments that it already has."""
    present = {
        get_row_key(experiment.record) for experiment in read_experiments(directory / "results")
    }
    with TemporaryDirectory() as staging_directory:
        for experiment in read_experiments(results):
            if not (experiment.record.floor and get_row_key(experiment.record) in present):
                Path(staging_directory, experiment.directory.name).symlink_to(
                    experiment.directory.resolve()
                )
        bench.compact(staging_directory, directory / "results")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--add", type=Path, nargs="+", default=[])
    arguments = parser.parse_args()
    if arguments.add and len(arguments.names) != 1:
        parser.error("--add needs the name of one directory")
    for name in arguments.names or [
        report.parent.name for report in REFERENCE_DIRECTORY.glob("*/report.md")
    ]:
        for results in arguments.add:
            merge_results(results, REFERENCE_DIRECTORY / name)
        write_report(REFERENCE_DIRECTORY / name)
