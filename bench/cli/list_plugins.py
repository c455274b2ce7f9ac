"""`bench list`"""

import shutil
import textwrap
from itertools import groupby

from .printing import print_output

NAME_WIDTH = 18


def list_plugins() -> None:
    """Show the methods, verifiers, protocols and studies, with their parameters."""
    from ..plugins import listing

    for kind, group in groupby(listing.list_plugins(), lambda plugin: plugin.kind):
        print_output(kind.capitalize())
        for plugin in group:
            _print_entry(plugin.name, plugin.summary)
            if plugin.defaults:
                settings = (f"{key}={value}" for key, value in plugin.defaults.items())
                _print_entry("", " ".join(settings))
        print_output()


def _print_entry(name: str, text: str) -> None:
    width = max(shutil.get_terminal_size().columns, 60)
    prefix = f"  {name} ".ljust(NAME_WIDTH)
    print_output(
        textwrap.fill(text, width, initial_indent=prefix, subsequent_indent=" " * NAME_WIDTH)
        or prefix
    )
