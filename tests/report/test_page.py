import io
import sys

from tests.support.waiting import eventually
from trimtab.report.page import Page
from trimtab.report.progress import progress_bar


def table(width, *rows):
    page = Page(width, None)
    page.table("Title", ["POD", "WHY"], rows)
    return str(page).splitlines()[2:]


def test_only_the_last_column_is_wrapped():
    assert table(40, ["a-b", "one two three four five six seven eight"]) == [
        "  a-b  one two three four five six seven",
        "       eight",
    ]


def test_a_long_name_stays_whole_and_its_text_goes_under_it():
    assert table(40, ["n" * 50, "some words"]) == ["  " + "n" * 50, "      some words"]


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    with progress_bar() as progress:
        progress("Saving", 1, 2)
    assert stream.getvalue() == ""
    stream.isatty = lambda: True
    with progress_bar() as progress:
        progress("[Saving]", 1200, 2400)
        eventually(lambda: "[Saving] 1,200" in stream.getvalue())
