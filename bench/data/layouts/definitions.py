"""The supported layouts, as rules from a path to a writer and a kind."""

import re
from dataclasses import dataclass

from .kind_names import FORGED, GENUINE

SPLIT = r"(?:train|training|test|testing|val|valid|validation)(?:[ _-]*(?:set|data))?"
SEP = r"[ _-]*"
NUMBER = r"0*(?P<writer>\d+)"
NAME = rf"(?!(?:{GENUINE}|{FORGED}|{SPLIT}|full_org|full_forg)/)(?P<writer>[^/]+?)"
FILE = r"[^/]+"
EXT = r"\.\w+"
# Sibling datasets whose writer numbers overlap.
LANGUAGE = r"(?:(?:[^/]*?(?P<group>dutch|chinese)[^/]*/)(?:[^/]+/)*)?"
KAGGLE_SET = r"(?:dataset ?(?P<group>\d+)/)?"
DIGITS = r"(?=\d{3}[._])0*(?P<writer>\d+)"  # a writer's number of exactly three digits


def parse_subset_name(name: str) -> str:
    """Return the subset that the directory `name` denotes: train, val, test, or "" if none."""
    if not re.fullmatch(SPLIT, name.strip(), re.I):
        return ""
    return next(subset for subset in ("train", "val", "test") if subset in name.lower())


@dataclass(frozen=True)
class Layout:
    """Each rule is a kind and a pattern for the end of a path. The first that matches decides.

    A pattern's groups `group` and `writer` make the writer's name.
    """

    name: str
    rules: tuple[tuple[str, str], ...]
    is_public: bool = True  # its file names are fixed by a public dataset
    needs_forgeries: bool = False  # genuine signatures alone would not identify it


def _make_signer_owner_rules(infix: str, postfix: str) -> tuple[tuple[str, str], ...]:
    """Build the rules for names with a three-digit signer id and a three-digit owner id.

    The two ids are equal in a genuine signature.
    """
    owner = rf"{DIGITS}{postfix}{EXT}"
    return (
        ("genuine", rf"{KAGGLE_SET}[^/]+/(?:nfi-)?(?P<hand>\d{{3}}){infix}(?=(?P=hand)){owner}"),
        ("genuine", rf"nfi-(?P<hand>\d{{3}}){infix}(?=(?P=hand)){owner}"),
        ("skilled", rf"{KAGGLE_SET}{FORGED}/\d{{3}}{infix}{owner}"),
        ("skilled", rf"nfi-\d{{3}}{infix}{owner}"),
    )


LAYOUTS = (
    Layout(
        "utsig",
        (
            ("genuine", rf"genuine/{NUMBER}/{FILE}"),
            ("skilled", rf"forgery/(?:skilled|simple)/{NUMBER}/{FILE}"),
            ("opposite-hand", rf"forgery/opposite{SEP}hand/{NUMBER}/{FILE}"),
        ),
        needs_forgeries=True,
    ),
    Layout(
        "utsig-flat", (("genuine", rf"c{NUMBER}g\d+{EXT}"), ("skilled", rf"c{NUMBER}f\d+{EXT}"))
    ),
    Layout(
        "bhsig260",
        (
            # The directory gives the writer: in the release, 123/ has files named for 124.
            ("genuine", rf"{NUMBER}/(?P<group>[hb])-s-\d+-g-\d+{EXT}"),
            ("skilled", rf"{NUMBER}/(?P<group>[hb])-s-\d+-f-\d+{EXT}"),
        ),
    ),
    Layout(
        "cedar",
        (("genuine", rf"original_{NUMBER}_\d+{EXT}"), ("skilled", rf"forgeries_{NUMBER}_\d+{EXT}")),
    ),
    Layout("mcyt", (("genuine", rf"{NUMBER}v\d+{EXT}"), ("skilled", rf"\d+_{NUMBER}f\d+{EXT}"))),
    Layout("gpds", (("genuine", rf"c-{NUMBER}-\d+{EXT}"), ("skilled", rf"cf-{NUMBER}-\d+{EXT}"))),
    Layout(
        "hansig",  # each name that a person signed is a separate writer
        (
            ("genuine", rf"original_(?P<writer>w\d+_\d+)_\d+{EXT}"),
            ("skilled", rf"forgery_(?P<writer>w\d+_\d+)_\d+{EXT}"),
        ),
    ),
    Layout(
        "sigcomp2011",
        (
            ("genuine", rf"{LANGUAGE}offline{SEP}genuine/{DIGITS}_\d+{EXT}"),
            ("skilled", rf"{LANGUAGE}offline{SEP}forgeries/\d{{4}}{DIGITS}_\d+{EXT}"),
            ("genuine", rf"{LANGUAGE}(?P<dir>\d{{3}})/\d{{1,2}}_(?=(?P=dir)){DIGITS}{EXT}"),
            ("skilled", rf"{LANGUAGE}(?P<dir>\d{{3}})/\d{{1,2}}_\d{{4}}(?=(?P=dir)){DIGITS}{EXT}"),
        ),
        needs_forgeries=True,
    ),
    Layout("nfi", _make_signer_owner_rules(r"\d\d", ""), needs_forgeries=True),
    Layout("real/forged", _make_signer_owner_rules("", r"_\d+"), needs_forgeries=True),
    Layout(
        "writer/kind",
        (("genuine", rf"{NAME}/{GENUINE}/{FILE}"), ("skilled", rf"{NAME}/{FORGED}/{FILE}")),
        is_public=False,
    ),
    Layout(
        "kind/writer",
        (("genuine", rf"{GENUINE}/{NAME}/{FILE}"), ("skilled", rf"{FORGED}/{NAME}/{FILE}")),
        is_public=False,
    ),
    Layout(
        "writer/kind-n",
        (
            ("genuine", rf"{NAME}/{GENUINE}{SEP}\d+{EXT}"),
            ("skilled", rf"{NAME}/{FORGED}{SEP}\d+{EXT}"),
        ),
        is_public=False,
        needs_forgeries=True,
    ),
    Layout(
        "svc2004",  # after the layouts above: a directory that names a kind takes precedence
        (
            ("genuine", rf"u{NUMBER}s0*(?:[1-9]|1\d|20){EXT}"),
            ("skilled", rf"u{NUMBER}s0*(?:2[1-9]|3\d|40){EXT}"),
        ),
        needs_forgeries=True,
    ),
    Layout(
        "writer",
        (
            ("skilled", rf"{NAME}[ _-]+{FORGED}/{FILE}"),
            ("genuine", rf"{NAME}(?:[ _-]+{GENUINE})?/{FILE}"),
        ),
        is_public=False,
    ),
)
GROUP_NAMES = {"h": "hindi", "b": "bengali"}
NOTES_BY_LAYOUT = {
    "utsig-flat": [
        "all 45 forgeries per writer are used, since this layout does not say which 3 are "
        "opposite-hand; the paper uses 42"
    ],
    "svc2004": ["samples 21 to 40 of each writer are read as forgeries, as in SVC2004"],
}
