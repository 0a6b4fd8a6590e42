"""YAML text to plain values, read as Kubernetes reads it.

Only PyYAML's parser is used. Its loader would read `n`, `1e3`, `1:30` and dates differently, keep the last of two
equal keys, and expand aliases without limit.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

MAX_DEPTH = 100
MAX_ALIAS_GROWTH = 16 * 1024 * 1024
"""How many characters the aliases of one file may stand for."""
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

KeyPath = tuple[str | int, ...]

_Parser = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_VALUE_COST = 8
"""What a value adds to the size besides its text, so that empty ones are not free."""
_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("~ null ", None))
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_NUMBER_STARTS = frozenset("0123456789+-.")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64}|[1-9][0-9]{0,19})")
_OCTAL = re.compile(r"[-+]?0[0-7]{0,22}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TYPED_TAGS = frozenset(f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "float", "null"))
_MERGE = "<<"
_HEADS = ("apiVersion", "kind")


class YamlError(ValueError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


def parse_yaml(text: str) -> Iterator[Any]:
    """Each document's value, None for an empty one. Raises YamlError."""
    try:
        yield from _Reader(text).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(error.character)))) + 1
        raise YamlError(f"not valid YAML: it holds the control character U+{error.character:04X}", line) from error


def find_line(text: str, document: int, path: KeyPath) -> int:
    """The line of the key or item at `path`, or of the nearest thing around it that the text spells out.

    Parsing again keeps the cost of lines off files with no error.
    """
    parser = _Parser(text)
    line = 1
    try:
        parser.get_event()
        for _ in range(document):
            while not isinstance(parser.get_event(), yaml.DocumentEndEvent):
                pass
        parser.get_event()
        line = _line(parser.peek_event())
        for step in path:
            if (found := _enter(parser, step)) is None:
                break
            line = found
    except yaml.YAMLError:
        pass  # A little of JSON is not YAML. The line reached so far is still near.
    return line


def _enter(parser: Any, step: str | int) -> int | None:
    """Move the parser to the child `step` of its next value, and give that child's line."""
    start = parser.get_event()
    if not isinstance(start, yaml.CollectionStartEvent):
        return None
    index = 0
    while not isinstance(first := parser.peek_event(), yaml.CollectionEndEvent):
        key = getattr(parser.get_event(), "value", None) if isinstance(start, yaml.MappingStartEvent) else index
        if key == step:
            return _line(first)
        _skip_value(parser)
        index += 1
    return None


def _skip_value(parser: Any) -> None:
    depth = 0
    while True:
        event = parser.get_event()
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if not depth:
            return


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> YamlError:
    """The message quotes nothing of the text, which may hold a credential."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "nesting depth" in str(error.problem):  # Some versions of the parser look ahead to a limit of their own.
        return YamlError(TOO_DEEP, line)
    message = f"not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 != line:
        message += f" {error.context} that starts on line {error.context_mark.line + 1}"
    nearby = "\n".join(text.split("\n", line)[max(0, line - 2) : line])
    if re.search(r"^ *\t", nearby, re.MULTILINE):
        message += "; indent with spaces, not tabs"
    elif "\u00a0" in nearby:
        message += "; replace the non-breaking spaces with plain ones"
    elif "```" in nearby:
        message += "; remove the Markdown fence"
    elif "{{" in nearby:
        message += "; render a Helm template first"
    return YamlError(message, line)


def plain_scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS:
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # Kubernetes goes by way of JSON, where 1e3 and 2.0 come out as integers.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


@dataclass
class _Anchored:
    value: Any
    size: int
    height: int


class _Reader:
    def __init__(self, text: str) -> None:
        self._next: Any = _Parser(text).get_event
        self._anchors: dict[str, _Anchored] = {}
        self._keys: dict[str, str] = {}
        self._size = 0
        self._alias_size = 0
        self._deepest = 0

    def documents(self) -> Iterator[Any]:
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._value(self._next(), 0)

    def _value(self, event: Any, depth: int) -> Any:
        if event.anchor is None:
            return self._written(event, depth)
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        size, deepest, self._deepest = self._size, self._deepest, depth
        value = self._written(event, depth)
        self._anchors[event.anchor] = _Anchored(value, self._size - size, self._deepest - depth)
        self._deepest = max(self._deepest, deepest)
        return value

    def _written(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.ScalarEvent:
            self._size += _VALUE_COST + len(event.value)
            typed = not event.style if event.tag is None else event.tag in _TYPED_TAGS
            return plain_scalar(event.value) if typed else event.value
        self._size += _VALUE_COST
        self._reach(depth + 1, event)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth + 1)
        items = []
        while type(item := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(item, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._key(event, depth)
            if key in mapping:
                joined = "; if files were joined, put a line of --- between them" * (depth == 1 and key in _HEADS)
                raise YamlError(f"the key {key!r} appears twice in one mapping{joined}", _line(event))
            value = self._value(self._next(), depth)
            if key == _MERGE and not getattr(event, "style", None):
                _merge(inherited, value, event)
            else:
                mapping[key] = value
        return inherited | mapping if inherited else mapping

    def _key(self, event: Any, depth: int) -> str:
        key = self._value(event, depth)
        if type(key) is str:
            return self._keys.setdefault(key, key)
        if isinstance(key, int | float):
            return str(key).lower()
        raise YamlError("a key must be text; if this is a Helm template, render it first", _line(event))

    def _alias(self, event: Any, depth: int) -> Any:
        if (anchored := self._anchors.get(event.anchor)) is None:
            raise YamlError("an alias (*) names no earlier anchor; quote text that starts with *", _line(event))
        self._size += anchored.size
        self._alias_size += anchored.size
        if self._alias_size > MAX_ALIAS_GROWTH:
            raise YamlError(f"aliases expand to more than the limit of {MAX_ALIAS_GROWTH >> 20} MiB", _line(event))
        self._reach(depth + anchored.height, event)
        return anchored.value

    def _reach(self, depth: int, event: Any) -> None:
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_DEPTH:
                raise YamlError(TOO_DEEP, _line(event))


def _merge(inherited: dict[str, Any], value: Any, event: Any) -> None:
    for mapping in value if isinstance(value, list) else [value]:
        if not isinstance(mapping, dict):
            raise YamlError("<< merges only mappings", _line(event))
        for key, item in mapping.items():
            inherited.setdefault(key, item)
