"""`--pattern`: a user-defined rule for parsing paths, such as `{writer}/{kind}_{n}.png`."""

import re
from pathlib import PurePosixPath

from ...errors import InputError
from .definitions import parse_subset_name
from .detection import find_layout_forgeries
from .errors import make_layout_error
from .kind_names import FORGED, GENUINE, is_forgery_directory, is_forgery_stem
from .listing import Listing, Row, strip_common_directory
from .validation import find_ambiguity, is_kind_name

ALL_GENUINE = "{genuine}"


def list_by_pattern(pattern: str, paths: list[str], location: str) -> Listing:
    """Parse the end of each of `paths` by `pattern`. `location` names the dataset in errors."""
    rule = _compile_pattern(pattern)
    # The common root directory, such as `signature_forgery`, does not indicate a kind.
    relative = dict(zip(paths, strip_common_directory(paths), strict=True))
    rows, unmatched_paths, parents = [], [], {}
    for path in paths:
        match = rule.search(path)
        fields = {key: text for key, text in (match.groupdict() if match else {}).items() if text}
        forged = any(key.startswith("forged") for key in fields)
        # Under `{kind:|_forg}` an image is genuine merely because it has no mark.
        unmarked = "{kind" in pattern and all(key.startswith("writer") for key in fields)
        if not match or (unmarked and _has_forgery_marker(relative[path], match_letters=False)):
            unmatched_paths.append(path)
            continue
        names = [text for key, text in fields.items() if key.startswith("writer")]
        # The same writer is often 7 in one name and 007 in another.
        writer = "/".join(str(int(name)) if name.isdecimal() else name for name in names)
        rows.append((path, writer, "skilled" if forged else "genuine"))
        parents[path] = path[: match.start()]
    if len(rows) < len(paths) / 3:
        raise make_layout_error(
            location, unmatched_paths, f"the pattern {pattern} fits {len(rows):,} of them"
        )
    has_kind = "{kind" in pattern or ALL_GENUINE in pattern
    if not has_kind and (reason := _find_forgery_evidence(rows, relative)):
        raise make_layout_error(
            location,
            paths,
            f"the pattern {pattern} has no {{kind}}, so every image would be genuine, but "
            f"{reason}. Add {{kind}} where the names give it, or {ALL_GENUINE} at the pattern's "
            "end if there are no forgeries",
        )
    parents = parents if len(set(parents.values())) > 1 else {}
    return Listing(pattern, rows, unmatched_paths, parents)


def _has_forgery_marker(path: str, match_letters: bool) -> bool:
    name = PurePosixPath(path)
    return is_forgery_directory(name.parts[:-1]) or is_forgery_stem(name.stem, match_letters)


def _find_forgery_evidence(rows: list[Row], relative: dict[str, str]) -> str | None:
    """Return why some of `rows` may be forgeries, or None."""
    forgeries = set(find_layout_forgeries(list(relative.values())))
    for path, _, _ in rows:
        if relative[path] in forgeries or _has_forgery_marker(relative[path], match_letters=True):
            return f"{path} looks like a forgery"
    directories = {name for path, _, _ in rows for name in relative[path].split("/")[:-1]}
    for name in sorted(directories):
        if (
            is_kind_name(name)
            and not parse_subset_name(name)
            and not re.fullmatch(GENUINE, name, re.I)
        ):
            return f"the directory {name} may be a kind"
    return find_ambiguity(rows, genuine_assumed=True)


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    if "{writer" not in pattern:
        raise InputError(
            f"the pattern {pattern} needs {{writer}}, as in {{writer}}/{{kind}}_{{n}}.png"
        )
    tokens = re.split(r"(\{[^{}]*\}|\*)", pattern.replace("\\", "/").removeprefix("./"))
    rule = "".join(_translate_token(token, index, pattern) for index, token in enumerate(tokens))
    return re.compile(rf"(?:^|/){rule}$", re.I)


def _translate_token(token: str, index: int, pattern: str) -> str:
    """Translate one `token` of `pattern` to a regular expression. `index` makes groups unique."""
    if token == "*":
        return "[^/]*"
    if token == ALL_GENUINE:
        return ""
    if not re.search("[{}]", token):
        return re.escape(token)
    if sized := re.fullmatch(r"\{(writer|n)(?::(\d\d?))?\}", token):
        count = f"{{{sized[2]}}}" if sized[2] else "+"
        if sized[1] == "n":
            return rf"\d{count}"
        return rf"(?P<writer{index}>[^/]{count}?)"
    if token == "{kind}":
        return rf"(?:(?P<genuine{index}>{GENUINE}|g)|(?P<forged{index}>{FORGED}|f))"
    if words := re.fullmatch(r"\{kind:([^|]*)\|([^|]+)\}", token):
        genuine, forged = ("|".join(map(re.escape, side.split(","))) for side in words.groups())
        return rf"(?:(?P<forged{index}>{forged})|(?P<genuine{index}>{genuine}))"
    raise InputError(
        f"cannot read {token} in the pattern {pattern}; write {{writer}}, {{writer:DIGITS}}, "
        "{kind}, {kind:GENUINE|FORGED}, {genuine}, {n}, {n:DIGITS} or *"
    )
