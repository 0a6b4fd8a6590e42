"""The two ways in which a metric can't be read. The reader turns both into `Reading.error`."""

from trimtab.errors import TrimtabError


class Refused(TrimtabError):
    """The source answered, but its answer can't be trusted."""


class BadQuery(Refused):
    """Prometheus could not parse or evaluate the query."""


class Unreachable(TrimtabError):
    """The source could not be asked: network, TLS or credentials."""


def printable(text: str, limit: int = 300) -> str:
    """Someone else's text as one short line that can't drive a terminal."""
    line = " ".join(text[: limit * 4].split())
    line = "".join(character if character.isprintable() else "?" for character in line)
    return line if len(line) <= limit else f"{line[:limit]}..."
