"""The flag `--report`."""

from pathlib import Path

import click


def _usable(_context: click.Context, _flag: click.Parameter, path: Path | None) -> Path | None:
    """Checked first, so that a slip does not cost a long simulation, or an input file."""
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"the name must end in .html, and {str(path)!r} does not")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {str(path.parent)!r}")
    return path


report = click.option(
    "--report",
    type=click.Path(dir_okay=False, readable=False, writable=True, path_type=Path),
    callback=_usable,
    metavar="FILE.html",
    help="Also write one self-contained page with charts, each move and its reason.",
)
