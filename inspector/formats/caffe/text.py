"""Protobuf's text format, with no schema: every field is kept, whichever fork it comes from."""

import math
import re
from collections.abc import Iterator
from typing import Any

from inspector.base.errors import InputError
from inspector.base.limits import MAX_NESTING

Message = dict[str, list[Any]]
"""Each field's values, in the order written: ints, floats, quoted strings, Words, and Messages."""


class Word(str):
    """A value that is written without quotes: an enum's name, `true`, `inf`."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


# The colon is part of a field name's token, which leaves a third fewer tokens. The last alternatives take a character
# that starts no token, and the end of the text.
_TOKEN = re.compile(
    r"""(?:\s++|\#[^\n]*+)*+(
        [A-Za-z_]\w*+:?
      | "(?:[^"\\\n]++|\\.)*+" | '(?:[^'\\\n]++|\\.)*+'
      | (?:-[ \t]*+)?[\w.](?:[eE][-+]|[\w.])*+
      | . | \Z
    )""",
    re.ASCII | re.VERBOSE,
)
_INTEGER = re.compile(r"-?(?:0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,22}|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"(-?(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?)f?|(-inf|-infinity|-nan)", re.IGNORECASE)
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_ESCAPED = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_CLOSERS = {"{": "}", "<": ">"}
_QUOTES = ('"', "'")


def as_text(raw: bytes) -> str:
    """Names are UTF-8. Other bytes are spelled out, alike in both files, so that layers still find their weights."""
    return raw.decode("utf-8", "backslashreplace")


def parse_message(text: str) -> Message:
    """Parse a whole file. The InputError that it may raise starts with the line."""
    return _Parser(text).message("", 0)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.matches = _TOKEN.finditer(text)
        self.match = next(self.matches)
        self.token = self.match[1]
        self.scalars: dict[str, Any] = {}

    def message(self, closer: str, depth: int) -> Message:
        if depth > MAX_NESTING:
            raise self.error(f"blocks are nested more than {MAX_NESTING} deep")
        message: Message = {}
        while (token := self.token) != closer:
            name = token.removesuffix(":")
            if not (name.isidentifier() and name.isascii()):
                raise self.unexpected(f"a field's name{f' or {closer!r}' * bool(closer)}")
            self.advance()
            has_colon = name != token or self.take(":")
            values = message.setdefault(name, [])
            if self.token == "[":
                self.items(values, depth)
            elif has_colon or self.token in _CLOSERS:
                values.append(self.value(depth))
            else:
                raise self.unexpected(f"':' or '{{' after {name[:40]!r}")
            if self.token in (",", ";"):
                self.advance()
        self.advance()
        return message

    def items(self, values: list[Any], depth: int) -> None:
        self.advance()
        more = self.token != "]"
        while more:
            values.append(self.value(depth))
            more = self.take(",")
        if not self.take("]"):
            raise self.unexpected("',' or ']'")

    def value(self, depth: int) -> Any:
        token = self.token
        if token in _CLOSERS:
            self.advance()
            return self.message(_CLOSERS[token], depth + 1)
        if token.startswith(_QUOTES):
            return self.string()
        if token not in self.scalars:
            self.scalars[token] = self.scalar(token.replace(" ", "").replace("\t", ""))
        self.advance()
        return self.scalars[token]

    def scalar(self, token: str) -> int | float | Word:
        if token.isidentifier() and token.isascii():
            return Word(token)
        if _INTEGER.fullmatch(token):
            digits = token.lstrip("-")
            return int(token, 8 if digits.startswith("0") and digits.isdigit() else 0)
        if number := _FLOAT.fullmatch(token):
            return float(number[1] or number[2])
        raise self.unexpected("a value")

    def string(self) -> str:
        """Adjacent strings are one, and an escaped character may be split between them."""
        pieces = []
        while (token := self.token).startswith(_QUOTES):
            if len(token) == 1:
                raise self.error("a quoted string does not end on its line")
            pieces.append(token[1:-1])
            self.advance()
        joined = "".join(pieces)
        if "\\" not in joined:
            return joined
        return as_text(b"".join(_ESCAPE.sub(_unescape, piece.encode("utf-8", "replace")) for piece in pieces))

    def take(self, token: str) -> bool:
        found = self.token == token
        if found:
            self.advance()
        return found

    def advance(self) -> None:
        self.match = next(self.matches, self.match)
        self.token = self.match[1]

    def unexpected(self, wanted: str) -> InputError:
        token = self.token
        if not token:
            return self.error(f"the file ends where {wanted} should be; it may be cut off")
        hint = " (a comment starts with #)" * (token == "/")
        return self.error(f"expected {wanted}, found {token[:40]!r}{hint}")

    def error(self, cause: str) -> InputError:
        line = self.text.count("\n", 0, self.match.start(1)) + 1
        return InputError(f"line {line}: {cause}.")


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, code_point, other = match.groups()
    if code_point:
        return chr(int(code_point, 16)).encode("utf-8", "replace")
    if other:
        return bytes([_ESCAPED.get(other[0], other[0])])
    return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) & 0xFF])


def format_message(message: Message) -> str:
    return "".join(f"{line}\n" for line in _lines(message, ""))


def _lines(message: Message, indent: str) -> Iterator[str]:
    for name, values in message.items():
        for value in values:
            if not isinstance(value, dict):
                yield f"{indent}{name}: {format_scalar(value)}"
            elif value.keys() <= {"dim"} and not any(isinstance(size, dict) for size in value.get("dim", ())):
                sizes = "".join(f"dim: {format_scalar(size)} " for size in value.get("dim", ()))
                yield f"{indent}{name} {{ {sizes}}}"
            else:
                yield f"{indent}{name} {{"
                yield from _lines(value, indent + "  ")
                yield f"{indent}}}"


def format_scalar(value: str | float) -> str:
    if isinstance(value, Word):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        escaped = value.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped if escaped.isprintable() else "".join(map(_printable, escaped))}"'
    if isinstance(value, float) and math.copysign(1, value) > 0:
        return repr(value).removesuffix(".0")
    return repr(value)


def _printable(character: str) -> str:
    return character if character.isprintable() else "".join(f"\\{b:03o}" for b in character.encode("utf-8", "replace"))
