import codecs
import gzip
import io
import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trimtab.errors import InputError
from trimtab.objects.documents import MAX_CONFIGURATION_BYTES, parse_documents, read_documents

TEXT = "name: café\nquery: |\n  up\n  down\n"
VALUE = {"name": "café", "query": "up\ndown\n"}


def values(text):
    return [document.value for document in parse_documents(text, "f")]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("y", True),
        ("N", False),
        ("Off", False),
        ("oFF", "oFF"),
        ("~", None),
        ("", None),
        ("1e3", 1000),
        ("2.0", 2),
        (".5", 0.5),
        ("1_000", 1000),
        ("0x1F", 31),
        ("0644", 420),
        ("0o17", 15),
        ("089", 89),
        ("1:30", "1:30"),
        ("=", "="),
        ("500m", "500m"),
        ("1e999", "1e999"),
        ("2024-01-02T03:04:05Z", "2024-01-02T03:04:05Z"),
        ("'y'", "y"),
        ("!!str 12", "12"),
        ("!!int '12'", 12),
    ],
)
def test_scalars_are_read_as_kubernetes_reads_them(written, meant):
    [document] = values(f"key: {written}")
    assert (document["key"], type(document["key"])) == (meant, type(meant))


def test_keys_are_always_text():
    assert values("80: a\ntrue: b") == [{"80": "a", "true": "b"}]


def test_a_written_key_beats_merged_ones_and_the_first_merge_beats_the_second():
    [document] = values("a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {p: 0, <<: [*a, *b]}")
    assert document["c"] == {"p": 0, "q": 1, "r": 2}


@pytest.mark.parametrize(
    "text",
    [
        "---\na: 1\n---\n# nothing\n---\nb: 2\n...\n",
        '{"a": 1}\n{"b": 2}\n',
        '{"a": 1}\n---\n{"b": 2}\n',
        '{"a": 1,}  # flow style\n---\n{b: 2}',
    ],
)
def test_several_documents_are_read_and_empty_ones_dropped(text):
    assert values(text) == [{"a": 1}, {"b": 2}]


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-16-le"),
        TEXT.encode("utf-32"),
        TEXT.replace("\n", "\r").encode(),
        gzip.compress(TEXT.encode("utf-16"), mtime=0),
        json.dumps(VALUE, indent="\t").encode("utf-16"),
    ],
    ids=range(8),
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "f").write_bytes(data)
    assert [document.value for document in read_documents(tmp_path / "f")] == [VALUE]


def test_a_dash_reads_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(TEXT.encode()))))
    [document] = read_documents("-")
    assert (document.source, document.value) == ("standard input", VALUE)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a: 1\nb: 2\na: 3", "f:3: the key 'a' appears twice"),
        (b'{"a": 1,\n "a": 3}', "f:2: the key 'a' appears twice"),
        (b'{"a": [1,\n 2', "f:2: not valid JSON"),
        (b"a:\n\tb: 1", "f:2: .*spaces, not tabs"),
        (b"a: 1\nb: {{ .Values.b }}", "f:2: .*Helm template"),
        (b"```yaml\na: 1\n```", "f:1: .*Markdown fence"),
        (b'{\n// note\n"a": 1}', "f:2: .*// comments"),
        (b"a: 1\nb: *c", "f:2: an alias"),
        (b"a: &a [*a]", "f:1: an alias"),
        (b"a: 1\nb: \x07", r"f:2: .*U\+0007"),
        (b"a: 1\nb: caf\xe9", "f:2: not valid UTF-8"),
        (gzip.compress(b"a: 1" * 100, mtime=0)[:-10], "gzip data is damaged"),
        (b"[" * 100_000, "more than 100 levels"),
        (b'{"a":' * 100_000, "more than 100 levels"),
        (b'{"a":' * 101 + b"1" + b"}" * 101, "more than 100 levels"),
        (b" " * (MAX_CONFIGURATION_BYTES + 1), "limit of 4 MiB"),
        (gzip.compress(b" " * (MAX_CONFIGURATION_BYTES + 1), mtime=0), "limit of 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(tmp_path, data, message):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_documents(tmp_path / "f")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: can't read it: No such file"):
        read_documents(tmp_path / "absent")


@pytest.mark.parametrize(("width", "message"), [(9, "aliases expand"), (1, "more than 100 levels")])
def test_aliases_count_towards_size_and_depth(width, message):
    levels = [f"k{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * width)}]" for level in range(200)]
    with pytest.raises(InputError, match=message):
        values("\n".join(["k0: &a0 []", *levels]))


def test_a_path_leads_to_its_line_or_the_nearest_one_around_it():
    _, document = parse_documents("a: 1\n---\nb:\n  - c: [1]\n  - c: 2\n    d: 3\n", "f")
    assert [document.line_of(path) for path in [(), ("b", 1), ("b", 1, "d"), ("b", 0, "absent")]] == [3, 5, 6, 4]
    _, document = parse_documents('{"a":\n1}\n\n{\n\t"b": 2}', "f")
    assert document.locate(("b",)) == "f:5"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"{}[]:,\"'\n\t -?&*!|>#%\\0é", "a", "<<", ": ", "---\n", "&a ", "*a", '{"'])))
def test_any_text_gives_json_values_or_an_input_error(pieces):
    try:
        read = values("".join(pieces))
    except InputError as error:
        assert str(error).startswith("f:")
    else:
        assert json.loads(json.dumps(read, allow_nan=False)) == read
