"""Protocol buffers' text format, read without a schema, so that any fork's fields are accepted."""

from typing import Any

from detcli import limits
from detcli.errors import DetcliError, import_extra
from detcli.importers.attributes import Attributes

_CLOSERS = {"{": "}", "<": ">"}


def parse_textproto(text: str, place: str) -> Attributes:
    """Every field becomes a list, of text or of further messages."""
    text_format = import_extra("google.protobuf.text_format", "import")
    tokenizer = text_format.Tokenizer(text.splitlines())
    try:
        return Attributes(_message(tokenizer, "", 0), place)
    except text_format.ParseError as error:
        where = f"line {error.GetLine()}: " if error.GetLine() else ""
        reason = str(error).rpartition("': ")[2][:100].rstrip(".")
        raise DetcliError(
            f"{where}this is not valid protobuf text ({reason}).", "look for a missing brace, colon or quote."
        ) from None


def _message(tokenizer: Any, closer: str, depth: int) -> dict[str, list[Any]]:
    if depth > limits.YAML_DEPTH:
        raise tokenizer.ParseError(f"nested deeper than the limit of {limits.YAML_DEPTH}")
    fields: dict[str, list[Any]] = {}
    while not (tokenizer.TryConsume(closer) if closer else tokenizer.AtEnd()):
        if tokenizer.AtEnd():
            raise tokenizer.ParseErrorPreviousToken(f'the file ends before a closing "{closer}"')
        values = fields.setdefault(tokenizer.ConsumeIdentifier(), [])
        if not tokenizer.TryConsume(":") and tokenizer.token not in (*_CLOSERS, "["):
            raise tokenizer.ParseErrorPreviousToken('expected ":" or "{" after a name')
        if tokenizer.TryConsume("["):
            while not tokenizer.TryConsume("]"):
                values.append(_value(tokenizer, depth))
                tokenizer.TryConsume(",")
        else:
            values.append(_value(tokenizer, depth))
        _ = tokenizer.TryConsume(",") or tokenizer.TryConsume(";")
    return fields


def _value(tokenizer: Any, depth: int) -> object:
    token = tokenizer.token
    if token[:1] in ("'", '"'):
        return tokenizer.ConsumeString()
    if token in _CLOSERS:
        tokenizer.NextToken()
        return _message(tokenizer, _CLOSERS[token], depth + 1)
    if not (token[:1].isalnum() or token[:1] in ("-", "+", ".", "_")):
        raise tokenizer.ParseError("expected a value")
    tokenizer.NextToken()
    return token.rstrip("fF") if token[-2:-1].isdigit() and not token[0].isalpha() else token
