"""Objects that the server holds and Trimtab can't decode."""

from dataclasses import replace

from trimtab.objects.kinds import KINDS


def unable_to_read(kind_name, marker):
    """The kind, with a decoder that fails on any object whose JSON holds `marker`."""
    kind = KINDS[kind_name]

    def decode(raw):
        if marker.encode() in bytes(raw):
            raise ValueError("injected")
        return kind.decode(raw)

    return replace(kind, decode=decode)
