"""Our own format: a JSON document with a version, which holds any model or prior exactly."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from factorlab.cpds.priors import Prior
from factorlab.errors import FormatError
from factorlab.io.source import MOST_DEPTH, Source
from factorlab.io.values import Decoder, Encoder
from factorlab.models.dbn import DBN
from factorlab.models.influence import InfluenceDiagram
from factorlab.models.model import Model

VERSION = 1

_KEYS = {"format", "version", "content", "shared"}


def _is_content(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(isinstance(k, str) and isinstance(v, Prior) for k, v in value.items())
    return isinstance(value, Model | DBN | InfluenceDiagram | Prior)


def write(model: Any) -> str:
    """Write the document, with each node or factor on a line."""
    encoder = Encoder()
    content = encoder.encode(dict(model) if isinstance(model, Mapping) else model)
    if not _is_content(model):
        raise FormatError(f"a file holds a model or priors, not a {type(model).__name__}")
    dump = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False).encode

    def lines(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], list | dict):
            return "[\n  " + ",\n  ".join(map(dump, value)) + "\n]"
        return dump(value)

    fields = ", ".join(f'"{field}": {lines(value)}' for field, value in content.items())
    shared = f',\n"shared": {lines(encoder.shared)}' if encoder.shared else ""
    return f'{{"format": "factorlab", "version": {VERSION},\n"content": {{{fields}}}{shared}}}\n'


def read(source: Source) -> Any:
    """Parse the document."""
    try:
        with np.errstate(all="ignore"):
            return _content(
                json.loads(source.data, object_pairs_hook=_object, parse_constant=_constant)
            )
    except json.JSONDecodeError as error:
        raise source.error_in(error.lineno, f"this is not JSON: {error.msg}") from None
    except RecursionError:
        why = f"values are nested over the limit of {MOST_DEPTH} deep"
    except UnicodeDecodeError:
        why = "is not UTF-8 text"
    except ValueError as error:
        why = str(error)
    raise FormatError(f"{source.name}: {why}")


def _content(document: Any) -> Any:
    if not isinstance(document, dict) or document.get("format") != "factorlab":
        raise FormatError('is not a factorlab file, which has "format": "factorlab"')
    version = document.get("version")
    if type(version) is not int or not 1 <= version <= VERSION:
        raise FormatError(
            f"has the format version {version!r:.40}, and this factorlab reads up to {VERSION}"
        )
    if unknown := document.keys() - _KEYS:
        raise FormatError(f"has the unknown field {min(unknown)!r}")
    shared = document.get("shared", [])
    content = Decoder(shared if isinstance(shared, list) else []).decode(document.get("content"))
    if not _is_content(content):
        raise FormatError("holds no model and no prior")
    return content


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise FormatError(f"the field {repeated!r} is repeated")
    return fields


def _constant(word: str) -> NoReturn:
    raise FormatError(f"{word} is not JSON")
