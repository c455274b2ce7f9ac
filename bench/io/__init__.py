"""Table parsing, atomic file writes and the selector syntax."""

import logging

from .text import replace_control_characters


def _sanitise_record(record: logging.LogRecord) -> bool:
    """Replace the control characters in `record`, whose file names may hold escape sequences."""
    record.msg, record.args = replace_control_characters(record.getMessage()), None
    return True


logging.getLogger("bench").addFilter(_sanitise_record)
