import gzip

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trimtab.errors import InputError
from trimtab.simulation import Demand, Use
from trimtab.simulation.trace_file import read_trace

CLEAN = "time,pod,node,cpu,memory\n0,shop/web,,0.5,1024\n0,,n1,1,\n300,shop/web,,1.5,\n"
EXPECTED = [(0, Demand({"shop/web": Use(0.5, 1024)}, {"n1": Use(1)})), (300, Demand({"shop/web": Use(1.5)}))]


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "trace.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace(path, {"shop/web"}, {"n1"})

    return read


FORMS = {
    "clean": CLEAN,
    "Excel's UTF-8": "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,,\r\n",
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "European Excel": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "PowerShell": "#TYPE Row\n" + "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "titled": "Usage over time\nExported on Monday, 9:00\n\n" + CLEAN.replace("1.5,", "1.5,n/a"),
    "gzip": gzip.compress(CLEAN.encode()),
    "padded": "\n# a comment\n" + CLEAN.replace(",", " , ").replace("time", "Time").rstrip(),
    "quantities": CLEAN.replace("0.5", "500m").replace("1024", "1Ki").replace("300", "5m"),
    "clock times": CLEAN.replace("\n0,", "\n9:00,").replace("300", "09:05:00"),
    "dates": CLEAN.replace("\n0,", "\n2026-01-31 09:00:00,").replace("300", "2026-01-31T10:05:00+01:00"),
    "epoch seconds, unsorted, with an index column and a row for each resource": (
        ",timestamp,namespace,pod,node,cpu,memory\n0,1700000300,shop,web,n1,1.5,NaN\n1,1700000000,shop,web,,.5\n"
        "2,1700000000,shop,web,,,1024\n3,1700000000,,,n1,1\n"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_trace_as_people_save_it_reads_like_a_clean_one(read, form):
    read_back = read(FORMS[form])
    assert (read_back.trace, read_back.length, read_back.warnings) == (EXPECTED, 600, ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: a line at the top must name the columns"),
        ("0,shop/web,1\n", ":1: a line at the top must name the columns"),
        ("time,pod,cpu,CPU\n", ":1: two columns are named cpu"),
        ("time,pod,cpu\n", ": no samples"),
        ("time,pod,cpu\n\n# note\nsoon,shop/web,1\n", ":4: 'soon' is not a time"),
        ("time,pod,cpu\n1700000000000,shop/web,1\n", ":2: .* milliseconds"),
        ("time,pod,cpu\n0,shop/web,1\n2026-01-31,shop/web,1\n", ":3: some times are dates"),
        ("time,pod,cpu\n0,shop/web,50%\n", ":2: '50%' is not a quantity"),
        ("time,pod,cpu\n0,shop/web,-1\n", ":2: cpu is -1"),
        ("time,pod,cpu\n0,shop/web,inf\n", ":2: cpu is inf"),
        ("time,pod,cpu\n0,shop/web,0,5\n", ":2: 4 cells under 3 column names"),
        ("time,pod,cpu\n46053.375,shop/web,1\n46053.378,shop/web,1\n", ": the times look like a spreadsheet's"),
        ("time,pod,cpu\n0,,1\n", ":2: the row names neither"),
        ("time,pod,cpu\n0,shop/web,1\n0,shop/web,2\n", ":3: shop/web already has another figure"),
        ("time,pod,cpu\n0,web,1\n", ": no row names a pod or node of the snapshot; the first is default/web"),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, message):
    with pytest.raises(InputError, match=rf"trace\.csv{message}"):
        read(text)


def test_unknown_names_and_columns_are_left_out_with_a_warning(read):
    read_back = read("time,pod,cpu,mem\n0,shop/web,1,5\n0,shop/gone,1,5\n")
    assert read_back.trace == [(0, Demand({"shop/web": Use(1)}))]
    assert ["'mem'" in read_back.warnings[0], "shop/gone" in read_back.warnings[1]] == [True, True]


CELLS = st.sampled_from(["0", "5m", "shop/web", "1e999", "9999-99-99", "0001-01-01", '"', "", "\0"]) | st.text(
    max_size=4
)


@settings(
    derandomize=True, max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None
)
@given(st.lists(st.lists(CELLS, max_size=4).map(",".join), max_size=3))
def test_any_rows_give_a_trace_or_an_input_error(read, rows):
    try:
        trace = read("\n".join(["time,pod,cpu", *rows])).trace
    except InputError as error:
        assert "trace.csv" in str(error)
    else:
        assert trace[0][0] == 0


@pytest.mark.parametrize("rows", ["0;n1;0,5\n1.200;n1;1\n", "0;n1;0.5\n1,200;n1;1\n", "0;n1;0,5\n300;n1;1.024\n"])
def test_a_thousands_separator_is_not_taken_for_a_decimal_mark(read, rows):
    with pytest.raises(InputError, match=r"csv:3: numbers have both points and commas"):
        read("time;node;cpu\n" + rows)
