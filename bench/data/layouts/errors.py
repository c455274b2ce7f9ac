"""The error for an unrecognised layout: the path templates found, and the alternatives."""

import re
from collections import Counter
from collections.abc import Sequence

from ...errors import InputError, format_count

MAX_TEMPLATE_COUNT = 6
LAYOUT_HELP = """\
Say how to read the names, as in
    --pattern '{writer}/{kind}_{n}.png'     or     --pattern '{writer}_{kind:g|f}{n}.*'
or pass a manifest, a table with the columns path,writer,kind. This drafts one to correct:
    bench manifest DIRECTORY --to list.csv"""


def _format_templates(paths: Sequence[str]) -> str:
    """List the most frequent templates of `paths` (# for a digit), with counts and examples."""
    digits = re.compile(r"\d{4,}|(\d+)")
    templates = [digits.sub(lambda m: "#" * (1 if m[1] else len(m[0])), path) for path in paths]
    examples, counts = dict(zip(templates[::-1], paths[::-1], strict=True)), Counter(templates)
    lines = [
        f"    {template}: {format_count(count, 'image')}, such as {examples[template]}\n"
        for template, count in counts.most_common(MAX_TEMPLATE_COUNT)
    ]
    omitted_count = len(counts) - MAX_TEMPLATE_COUNT
    return "".join(lines) + f"    and {omitted_count:,} more\n" * (omitted_count > 0)


def make_layout_error(location: str, paths: Sequence[str], reason: str) -> InputError:
    """Build the error for the dataset at `location`, from its image `paths` and a `reason`."""
    return InputError(
        f"cannot tell the writers and kinds in {location}: {reason}. It holds\n"
        f"{_format_templates(paths)}{LAYOUT_HELP}"
    )
