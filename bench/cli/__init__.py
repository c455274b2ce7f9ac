"""The command line. Each command wraps a public function, which it imports lazily."""

import functools
import io
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from ..errors import DISK_FULL_ERRNOS, InputError, WorkerLostError, convert_system_exit
from ..io.text import replace_control_characters
from ..runtime.resources import tune_process
from . import (
    audit,
    calibrate,
    compact,
    compare,
    import_scores,
    list_plugins,
    manifest,
    metrics,
    report,
    run,
    scores,
    show,
    submission,
    train,
    trials,
    verify,
)
from .arguments import expand_multi_value_options
from .printing import print_error


def _reserve_verdict_codes[**P](command: Callable[P, None]) -> Callable[P, None]:
    """Make every failure of `command` exit with code 2, since its other codes are verdicts."""

    @functools.wraps(command)
    def run_command(*arguments: P.args, **keywords: P.kwargs) -> None:
        try:
            with convert_system_exit():
                command(*arguments, **keywords)
        except typer.Exit, InputError:
            raise
        except (OSError, WorkerLostError) as error:
            raise InputError(str(error)) from None
        except Exception as error:
            print(replace_control_characters(traceback.format_exc()), end="", file=sys.stderr)
            raise InputError(f"no verdict, after an unexpected {type(error).__name__}") from None

    return run_command


COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run_benchmark,
    "report": report.write_report,
    "compare": _reserve_verdict_codes(compare.compare_results),
    "list": list_plugins.list_plugins,
    "audit": audit.audit_dataset,
    "show": show.show_scans,
    "manifest": manifest.write_manifest,
    "trials": trials.write_trial_lists,
    "import": import_scores.import_scores,
    "metrics": metrics.compute_metrics,
    "scores": scores.export_score_files,
    "compact": compact.compact_results,
    "check-submission": _reserve_verdict_codes(submission.check_submission),
    "add-baselines": submission.add_baselines,
    "train": train.train_model,
    "calibrate": calibrate.calibrate_model,
    "verify": _reserve_verdict_codes(verify.verify_signatures),
}


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"sigbench {version('sigbench')}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Declare the options that precede the command name."""


def _configure_output_encoding() -> None:
    """Write UTF-8 to pipes and files, as Python 3.15 does, and escape what cannot be encoded."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            keep_encoding = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(
                encoding=None if keep_encoding else "utf-8", errors="backslashreplace"
            )


def program() -> None:
    """Run `main` in a process that is tuned for it. This is the `bench` entry point."""
    tune_process()
    main()


def main(arguments: list[str] | None = None) -> None:
    """Run `bench` with `arguments`, by default `sys.argv[1:]`, and exit."""
    _configure_output_encoding()
    # The decoder's pixel limit is below Pillow's, and its error names the file.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")
    app = typer.Typer(
        description="Compare offline signature verification methods on identical splits.",
        callback=_declare_global_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    try:
        for name, command in COMMANDS.items():
            app.command(name)(command)
        app(
            expand_multi_value_options(sys.argv[1:] if arguments is None else arguments),
            prog_name="bench",
        )
    except WorkerLostError as error:
        print_error(str(error))
        sys.exit(1)
    except (InputError, OSError) as error:
        if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
            print_error(f"{error.strerror}. Finished folds are kept; free disk space and run again")
            sys.exit(1)
        print_error(str(error))
        sys.exit(2)
