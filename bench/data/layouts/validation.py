"""Heuristics that detect a misparsed custom directory layout.

The generic layouts accept any directory name as a writer. They must be rejected if the paths encode
kinds or writers that the layout did not parse.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import PurePosixPath

from ...errors import format_list
from .definitions import SPLIT
from .kind_names import GENUINE, POSSIBLY_FORGED_REGEX, split_camel_case
from .listing import Row

KIND_WORD = re.compile(
    rf"{GENUINE}|{POSSIBLY_FORGED_REGEX}|references?|refs?|questioned|quer(?:y|ies)|probes?|gallery|enrol+(?:ments?)?"
    r"|disguised?|random|simple|unskilled|traced|copies|true|valid|invalid|positives?|negatives?"
    r"|pos|neg|good|bad|known|unknown|attacks?|bonafide|legit|echt|falsch|gefälscht"
    r"|vraie?s?|faux|fausses?|verdader[ao]s?|fals[ao]s?|genuin[ao]s?|asli|palsu|sahte|gerçek"
    r"|真实?|真签名|假|伪造?|偽造?|伪签名|جعلی|اصلی|مزور|поддел\w+|подлин\w+"
)
COLLECTION_NAME = re.compile(
    rf"(?:{SPLIT}|data|dataset|db|set|batch|part|session|fold|images?|imgs?|scans?|signatures?"
    r"|samples?|offline|all|day|page)[ _-]*\(?\d*\)?"
)
# Text that cameras, scanners and file managers add to file names.
DEVICE_TEXT = re.compile(
    r"(?:19|20)\d\d[-_. ]?[01]\d[-_. ]?[0-3]\d(?:\D{0,4}\d\d?[-_.: ]?\d\d[-_.: ]?\d\d\d*)?"
    r"|[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{16,}| ?\(\d+\)$|(?<![a-z])(?:img|image|scan|scanned|dscn?"
    r"|photo|pxl|screenshot|whatsapp|wa|copy|signature|sig|document|at|my)(?![a-z])"
)


def find_ambiguity(rows: Sequence[Row], genuine_assumed: bool) -> str | None:
    """Return why the writers and kinds in `rows` may be wrong, or None.

    `genuine_assumed` means that images are labelled genuine only because nothing marks them forged.
    """
    writers = sorted({writer for _, writer, _ in rows})
    stems: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path, writer, kind in rows:
        if kind == "genuine":
            name = PurePosixPath(path)
            stems[writer, str(name.parent)].append(name.stem)
    if non_persons := [writer for writer in writers if _is_generic_name(writer)]:
        return (
            f"{format_list(non_persons, 4)} would be taken for a writer, and does not look like one"
        )
    if len(writers) == 1 and (genuine_assumed or any(map(_is_name_grid, stems.values()))):
        return f"all of it would be one writer, {writers[0]}"
    if not genuine_assumed:
        return None
    if set(map(str.casefold, writers)) in ({"0", "1"}, {"f", "g"}, {"no", "yes"}):
        return f"the directories {format_list(writers)} may be kinds"
    if pair := _find_paired_directories(writers):
        return f"directories come in pairs, such as {pair}, which may be two kinds of one writer"
    tokens = {key: [_tokenize_stem(stem, key[0]) for stem in names] for key, names in stems.items()}
    if templates := _find_mixed_templates(tokens.values()):
        return f"most directories have files named in two ways ({templates}), possibly two kinds"
    grids = [directory for (_, directory), names in stems.items() if _is_name_grid(names)]
    if len(grids) >= len(stems) / 2:
        return f"the names in {grids[0]} vary in two ways, so they may hold writers or kinds"
    return None


def is_kind_name(name: str) -> bool:
    """Return whether the directory `name` may be a kind: `good signatures`, but not `Ann Good`."""
    words = re.findall(r"[^\W\d_]+", split_camel_case(name))
    specific_words = [word for word in words if not COLLECTION_NAME.fullmatch(word)]
    return bool(specific_words) and all(KIND_WORD.fullmatch(word) for word in specific_words)


def _is_generic_name(writer: str) -> bool:
    return is_kind_name(writer) or bool(COLLECTION_NAME.fullmatch(split_camel_case(writer)))


def _find_paired_directories(writers: Collection[str]) -> str | None:
    """Return an example if most directories pair up, as `001`, `001_sim` or `g_001`, `f_001` do."""
    by_stem = defaultdict(set)
    for writer in writers:
        parts = re.findall(r"\d+|[^\W\d_]+", split_camel_case(writer))
        by_stem[tuple(parts)].add(("", writer))
        for end in (0, -1) if len(parts) > 1 else ():
            if not parts[end].isdecimal():
                by_stem[tuple(parts[1:] if end == 0 else parts[:-1])].add((parts[end], writer))
    pairs = [sorted(directories) for directories in by_stem.values() if len(directories) > 1]
    counts = Counter(tuple(affix for affix, _ in pair) for pair in pairs)
    affixes, count = counts.most_common(1)[0] if counts else ((), 0)
    if count < 2 or count * len(affixes) < len(writers) / 2:
        return None
    example = next(pair for pair in pairs if tuple(affix for affix, _ in pair) == affixes)
    return " and ".join(writer for _, writer in example[:2])


def _tokenize_stem(stem: str, writer: str = "") -> list[str]:
    """Split `stem` into words and numbers, without the writer's name or device-generated text."""
    writer_words = set(re.findall(r"[^\W\d_]{2,}", split_camel_case(writer)))
    tokens = re.findall(r"\d+|[^\W\d_]+", DEVICE_TEXT.sub(" ", split_camel_case(stem)))
    return [token for token in tokens if token not in writer_words]


def _make_template(tokens: Sequence[str]) -> str:
    """Join `tokens` with N for each number. A long number is an id, so its length is preserved."""
    max_digits = 4 if len(tokens) > 1 else 6
    return "_".join(
        token if not token.isdecimal() else "N" * len(token) if len(token) > max_digits else "N"
        for token in tokens
    )


def _find_mixed_templates(directories: Collection[list[list[str]]]) -> str | None:
    """Return two file name templates that co-occur in most `directories`, or None."""
    template_sets = [{_make_template(tokens) or "N" for tokens in names} for names in directories]
    mixed = Counter(chain.from_iterable(each for each in template_sets if len(each) > 1))
    min_count = max(2, len(directories) / 2)
    frequent = [template for template, count in mixed.most_common() if count >= min_count]
    # a.png, b.png and c.png only enumerate the files, as numbers would.
    is_lettered = all(re.fullmatch("[a-z]", each) for each in chain.from_iterable(template_sets))
    is_distinct = list(map(len, template_sets)) == list(map(len, directories))
    is_enumeration = is_lettered or (is_distinct and not any("N" in each for each in frequent))
    return " and ".join(frequent[:2]) if len(frequent) > 1 and not is_enumeration else None


def _is_name_grid(stems: Sequence[str]) -> bool:
    """Return whether `stems` vary in two fields, such as writer and number, or kind and number."""
    names = {tuple(_tokenize_stem(stem)) for stem in stems}
    length = Counter(map(len, names)).most_common(1)[0][0]
    fields = list(zip(*(name for name in names if len(name) == length), strict=True))
    varying = [field for field in fields if len(set(field)) > 1]
    return len(varying) > 1 and any(len(set(field)) <= len(field) / 2 for field in varying)
