"""Turn factorlab's objects into JSON values and back, as ``docs/json.md`` describes.

An object is stored as its type's name and the arguments that make it again. Only the types
listed here are ever made.
"""

import importlib
import inspect
import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.variable import Variable
from factorlab.cpds.base import CPD
from factorlab.errors import Error, FormatError
from factorlab.io.objects import SPECIAL, NodeFields
from factorlab.io.source import MOST_DEPTH, MOST_STATES

#: Each type's module. Unless it is `SPECIAL`, its fields are its constructor's parameters, which
#: it keeps as attributes. Names and fields that were ever written must stay readable.
HOMES = {
    "Variable": "algebra.variable",
    "Factor": "algebra.factor",
    "GaussianFactor": "algebra.gaussian.factor",
    "BayesNet": "models.bayes_net",
    "MarkovNet": "models.markov_net",
    "CRF": "models.log_linear",
    "Features": "models.log_linear",
    "DBN": "models.dbn",
    "InfluenceDiagram": "models.influence",
    "Deterministic": "cpds.deterministic",
    "Flat": "cpds.flat",
    "Gate": "cpds.gates",
    "Gaussian": "cpds.gaussian",
    "GLM": "cpds.glm",
    "Input": "cpds.input",
    "MLP": "cpds.mlp",
    "Multiplexer": "cpds.multiplexer",
    "NoisyMax": "cpds.noisy_max",
    "NoisyOr": "cpds.noisy_or",
    "Softmax": "cpds.softmax",
    "Split": "cpds.tree",
    "Tabular": "cpds.tabular",
    "Tree": "cpds.tree",
    "BDeu": "cpds.priors",
    "Dirichlet": "cpds.priors",
    "L2": "cpds.penalty",
    "NormalInverseWishart": "cpds.priors",
}
_MARKS = ("unset", "fixed")
_DTYPES = {"f": "float64", "i": "int64", "u": "int64", "b": "bool", "U": "str", "O": "object"}
_CELLS: dict[str, set[type]] = {
    "float64": {float, int},
    "int64": {int},
    "bool": {bool},
    "str": {str},
}
_NOT_FINITE = ("inf", "-inf", "nan")
_TOO_DEEP = f"values are nested over the limit of {MOST_DEPTH} deep"


@cache
def _class(name: str) -> Any:
    return getattr(importlib.import_module(f"factorlab.{HOMES[name]}"), name)


@cache
def _parameters(name: str) -> tuple[str, ...]:
    _, *parameters = inspect.signature(_class(name).__init__).parameters.values()
    return tuple(p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))


class Encoder:
    """Makes JSON values. An object that it meets again moves to `shared`, and is referred to."""

    def __init__(self) -> None:
        self.shared: list[dict[str, Any]] = []
        self._seen: dict[Any, tuple[dict[str, Any], Any]] = {}  # holds each, to keep its id

    def encode(self, value: Any, depth: int = 0) -> Any:
        """Return the JSON value, or raise `FormatError`."""
        value = value.item() if isinstance(value, np.generic) else value
        value = value.detach() if isinstance(value, Factor) and value.foreign else value
        kind = type(value)
        if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
            return value
        if depth > MOST_DEPTH:
            raise FormatError(_TOO_DEEP)
        if kind in (list, tuple):
            return [self.encode(item, depth + 1) for item in value]
        if kind.__name__ not in HOMES:
            return self._record(value, depth)
        key = (value, *map(type, value.states)) if kind is Variable else id(value)  # 1 == True
        if key not in self._seen:
            self._seen[key] = self._record(value, depth), value
        elif "ref" not in (first := self._seen[key][0]):
            self.shared.append(dict(first))
            first.clear()
            first["ref"] = len(self.shared) - 1
        return self._seen[key][0]

    def _record(self, value: Any, depth: int) -> dict[str, Any]:
        name, fields = _fields(value)
        record, plain = {"type": name}, name == "array" and fields["dtype"] != "object"
        try:
            for field, item in fields.items():
                record[field] = item if plain else self.encode(item, depth + 1)
        except FormatError as error:
            raise _within(fields, error) from None
        return record


def _fields(value: Any) -> tuple[str, dict[str, Any]]:
    """Return the name of a value's type, and the fields that make it."""
    kind, name = type(value), type(value).__name__
    if kind is float:
        return name, {"value": repr(value)}
    if kind is dict:
        return name, {"items": list(value.items())}
    if kind is Fraction:
        return name, {"numerator": value.numerator, "denominator": value.denominator}
    if kind is np.ndarray and value.dtype.kind in _DTYPES:
        cells = value.ravel().tolist()
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            cells = [cell if math.isfinite(cell) else repr(cell) for cell in cells]
        return "array", {"dtype": _DTYPES[value.dtype.kind], "shape": value.shape, "values": cells}
    if name == "Interval" and kind.__module__.startswith("pandas"):
        return name, {"left": value.left, "right": value.right, "closed": value.closed}
    if kind is NodeFields:
        return "node", value
    if kind.__module__ == "factorlab.cpds.foreign":  # of a JAX or PyTorch array
        return _fields(_class("Tabular")(value._table).marked(value.unset, value.fixed))
    if name not in HOMES or kind is not _class(name):
        what = f"function {value.__name__!r}" if inspect.isroutine(value) else f"class {name!r}"
        raise FormatError(f"the {what} cannot be saved, since a file holds no code")
    if name in SPECIAL:
        fields = SPECIAL[name][0](value)
    else:
        fields = {field: getattr(value, field) for field in _parameters(name)}
    if isinstance(value, CPD):
        fields |= {mark: sorted(getattr(value, mark)) for mark in _MARKS if getattr(value, mark)}
    return name, fields


class Decoder:
    """Makes objects from JSON values."""

    def __init__(self, shared: list[Any]) -> None:
        self._shared, self._made = shared, dict[int, Any]()

    def decode(self, value: Any, depth: int = 0) -> Any:
        """Return the object, or raise `FormatError`. Every list becomes a tuple."""
        if not isinstance(value, list | dict):
            return value
        if depth > MOST_DEPTH:
            raise FormatError(_TOO_DEEP)
        if isinstance(value, list):
            return tuple([self.decode(item, depth + 1) for item in value])
        if value.keys() == {"ref"}:
            return self._follow(value["ref"], depth)
        fields = dict(value)
        name = fields.pop("type", None)
        try:
            if name != "array" or fields.get("dtype") == "object":
                for field, item in fields.items():
                    fields[field] = self.decode(item, depth + 1)
            return _make(name, fields)
        except FormatError as error:
            raise _within(value, error) from None
        except Exception as error:  # the constructors meet values of any type here
            why = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            raise _within(value, FormatError(f"a {name} is malformed: {why}")) from None

    def _follow(self, number: Any, depth: int) -> Any:
        if type(number) is not int or not 0 <= number < len(self._shared):
            raise FormatError(f"the reference {number!r} is to no shared value")
        if number not in self._made:
            target = self._shared[number]
            if not isinstance(target, dict) or target.get("type") not in list(HOMES):
                raise FormatError(f"the shared value {number} is no object of factorlab's")
            self._made[number] = self.decode(target, depth)
        return self._made[number]


def _make(name: Any, fields: dict[str, Any]) -> Any:
    if name in _PLAIN:
        return _PLAIN[name](**fields)
    if name not in HOMES:
        raise FormatError(f"the type {name!r} is unknown; a later factorlab may have written it")
    if (fields.get("dim") or 0) > MOST_STATES:
        raise FormatError(f"a dim is over the limit of {MOST_STATES:,}")
    marks = [fields.pop(mark, ()) for mark in _MARKS if issubclass(_class(name), CPD)]
    made = (SPECIAL[name][1] if name in SPECIAL else None) or _class(name)
    return made(**fields).marked(*marks) if any(marks) else made(**fields)


def _array(dtype: str, shape: Any, values: Any) -> Any:
    if dtype == "object":
        return np.fromiter(values, object).reshape(shape)
    allowed = _CELLS[dtype]
    if not set(map(type, values)) <= allowed:
        for value in values:
            if type(value) not in allowed and (dtype != "float64" or value not in _NOT_FINITE):
                raise FormatError(f"an array of {dtype} holds {value!r:.40}")
    if len(values) != math.prod(shape):
        raise FormatError(f"an array of the shape {tuple(shape)} has {len(values)} values")
    return np.array(values, dtype).reshape(shape)


def _interval(left: Any, right: Any, closed: Any) -> Any:
    import pandas as pd

    return pd.Interval(left, right, closed)


def _within(fields: dict[str, Any], error: FormatError) -> FormatError:
    """Say in which node an error is."""
    name = fields.get("name")
    return FormatError(f"in {name!r}, {error}") if isinstance(name, str) else error


_PLAIN: dict[str, Callable[..., Any]] = {
    "array": _array,
    "dict": lambda items: dict(items),
    "float": lambda value: float(_NOT_FINITE[_NOT_FINITE.index(value)]),
    "Fraction": lambda numerator, denominator: Fraction(numerator, denominator),
    "Interval": _interval,
    "node": lambda **fields: fields,
}
