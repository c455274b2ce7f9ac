"""One migration per format version of model.json. docs/verify.md lists what each version adds."""

from ..io.files import Record

CURRENT_FORMAT = 3


def _migrate_format_1(record: Record) -> Record:
    """Add empty intervals to the operating points."""
    return record | {"operating": [{"intervals": {}} | point for point in record["operating"]]}


def _migrate_format_2(record: Record) -> Record:
    """Use the first threshold as the random forgery score, and set no undecided range."""
    points = [{"reject_below": None, "ranges": {}} | point for point in record["operating"]]
    return {"stranger_score": points[0]["threshold"]} | record | {"operating": points}


MIGRATIONS = {1: _migrate_format_1, 2: _migrate_format_2}  # each converts to the next version


def migrate_record(record: Record) -> Record:
    """Return `record`, the content of a model.json of any supported format, in the current one."""
    for version in range(record["format"], CURRENT_FORMAT):
        record = MIGRATIONS[version](record)
    return record
