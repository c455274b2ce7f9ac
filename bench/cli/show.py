"""`bench show`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..preprocessing.boxes import parse_box
from .options import AsJson
from .printing import print_columns, print_json, print_output


def show_scans(
    path: Annotated[Path, Argument(help="A scan or a photo, or a directory of them.")],
    to: Annotated[Path | None, Option(help="A picture to write: .png, .svg or .pdf.")] = None,
    method: Annotated[str | None, Option(help="Also draw this method's own input.")] = None,
    box: Annotated[
        str | None, Option(metavar="X,Y,W,H", help="Read only this part of each page, in pixels.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List what is removed from each scan, and draw it beside what a method receives."""
    from ..reports.pages import show_pages

    result = show_pages(path, to, method, None if box is None else parse_box(box))
    if as_json:
        print_json(result)
        return
    print_columns((page.path, page.summary) for page in result.pages)
    if to:
        print_output(
            f"Wrote {to}" + f", without {result.left_out:,} more scans" * bool(result.left_out)
        )
