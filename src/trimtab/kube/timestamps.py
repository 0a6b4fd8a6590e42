"""Times as the API writes them."""

from datetime import UTC, datetime


def micro_time(unix_seconds: float) -> str:
    """A MicroTime, which must have exactly six decimals. Fields of type Time accept it too."""
    return datetime.fromtimestamp(unix_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
