"""The words in file and directory names that denote the kind of an image."""

import re
from collections.abc import Sequence

GENUINE = r"(?:genuines?|reals?|originals?|authentic|orig|org|gen)"
FORGED = r"(?:forged|forges?|forgs?|forgery|forgeries|fakes?|skilled)"
# These words suffice to reject a genuine label, but not to assign a forgery label.
POSSIBLY_FORGED_REGEX = (
    rf"(?:{FORGED}|false|frauds?|fraudulent|imitations?|simulated|counterfeits?|impost[oe]rs?"
    r"|spoofs?)"
)
# f01, cf-001-02, H-S-1-F-01, C001F01 and 0003_0002f01, but not a person's initial in Ann_F_Lee.
FORGED_LETTER_REGEX = r"(?:^|[^a-z])c?f[ _-]?\d|\d[ _-]?f$|^c?f$"
# NFI and SigComp names give the signer's id, and then the id of the signature's owner.
SIGNER_AND_OWNER_REGEX = (
    r"(?:nfi-)?(?!20[0-3]\d[01]\d[0-3]\d$)(\d{3})\d\d(?!\1)\d{3}|\d\d_\d{7}|\d{7}_\d\d"
)


def split_camel_case(name: str) -> str:
    """Case-fold `name`, with a space at each camel-case boundary, as in AnnForged."""
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).casefold()


def is_forgery_stem(stem: str, match_letters: bool = True) -> bool:
    """Return whether the file name `stem` may denote a forgery.

    Without `match_letters`, only a word matches, and not the f of f01.
    """
    words = split_camel_case(stem)
    if re.search(rf"(?<![a-z]){POSSIBLY_FORGED_REGEX}(?![a-z])", words):
        return True
    is_hash = re.fullmatch(r"[0-9a-f-]{16,}", words)  # may contain an f by chance
    return match_letters and not is_hash and bool(re.search(FORGED_LETTER_REGEX, words))


def is_forgery_directory(directories: Sequence[str]) -> bool:
    """Return whether the last of `directories` that names a kind denotes forgeries."""
    for directory in reversed(directories):
        words = split_camel_case(directory).strip()
        if re.search(rf"(?<![a-z])(?:{GENUINE}|references?)$", words):
            return False
        if re.fullmatch(
            rf"(?:[^ _-]*[ _-]+)?{POSSIBLY_FORGED_REGEX}(?:[ _-]*(?:\d+|signatures?))?", words
        ):
            return True
    return False
