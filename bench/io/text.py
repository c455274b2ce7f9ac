"""Text formatting for terminal output."""

import re
from datetime import timedelta


def replace_control_characters(text: str) -> str:
    """Replace the control characters in `text`, which a terminal would interpret as commands."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)


def format_duration(seconds: float) -> str:
    """Format `seconds` as hours:minutes:seconds."""
    return str(timedelta(seconds=round(seconds)))
