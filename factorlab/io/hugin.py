"""Hugin's NET language, as Hugin, SamIam, aGrUM and bnlearn write it."""

import itertools
import re
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.cpds.base import parent_shape
from factorlab.cpds.gaussian import Gaussian
from factorlab.errors import FormatError
from factorlab.io.export import export, keys_for, quoted
from factorlab.io.network import Family, Network, ranges, word_at
from factorlab.io.source import Locate, Source
from factorlab.models.model import Node

_LEXEME = re.compile(r'%.*+|"((?:[^"\\]++|\\(?s:.))*+)"?')
_CLASS = re.compile(r"\s*+class\s++\w++\s*+\{")
_HEAD = re.compile(
    r"\s*+(?:(?P<net>net)|potential\s*+\((?P<scope>[^(){}]*+)\)"
    r"|(?P<kind>(?:discrete\s++)?(?:node|decision)|continuous\s++node|utility)\s++(?P<key>[^\s{}]++))"
    r"\s*+\{"
)
_SETTING = re.compile(r"\s*+(\w++)\s*+=[^;{}=]*+;")
_NAME = re.compile(r"\s*+([^\s=]++)\s*+=")
_NUMBER = r"(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_NORMAL = re.compile(r"\bnormal\s*+\(([^(),]*+),([^(),]*+)\)", re.IGNORECASE)
_TERM = re.compile(
    rf"\s*+([-+]?)\s*+([-+]?)\s*+(?:({_NUMBER})(?:\s*+\*\s*+(\w++))?"
    rf"|(\w++)(?:\s*+\*\s*+([-+]?{_NUMBER}))?)\s*+(?=[-+]|\Z)"
)
_KEY = re.compile(
    r"(?!(?:net|node|potential|data|states|discrete|continuous|decision|utility|function|class"
    r"|instance|normal|label|position|node_size)\Z)[A-Za-z_]\w*",
    re.ASCII,
)
_BESIDE_DATA = {"experience", "fading", "model_nodes", "model_data", "samples_per_interval"}

Attributes = dict[str, tuple[str, int]]  # each one's text and its offset


def read(source: Source) -> Any:
    """Parse a NET file."""
    return _Reader(source).read()


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source, self.error = source, source.error
        self.network = Network(source, source.error)
        parts = _LEXEME.split(source.text)  # drops comments, and sets each string aside
        self.strings = [string for string in parts[1::2] if string is not None]
        numbers = itertools.count()
        parts[1::2] = [
            "" if string is None else f" \0{next(numbers)} " + "\n" * string.count("\n")
            for string in parts[1::2]
        ]
        source.text = "".join(parts).rstrip()

    def _words(self, text: str) -> list[str]:
        words = _flat(text).replace(",", " ").split()
        return [_unescaped(self.strings[int(w[1:])]) if w[0] == "\0" else w for w in words]

    def read(self) -> Any:
        text, potentials, at = self.source.text, [], 0
        if wrapper := _CLASS.match(text):  # a class without instances is a plain network
            if not text.endswith("}"):
                raise self.error(0, "this class is never closed")
            text, at = text[:-1].rstrip(), wrapper.end()
        if not text:
            raise self.error(0, "this is not a NET file: it is empty")
        while at < len(text):
            if not (head := _HEAD.match(text, at)):
                if wrapper and (setting := _SETTING.match(text, at)):
                    at = setting.end()
                    continue
                at += word_at(text[at:], 0)
                found = text[at : at + 60].partition("\n")[0].partition("\0")[0].strip()
                raise self.error(
                    at, f"expected net, a node or a potential; {found!r} is not supported"
                )
            start, at = head.end() - len(head[0].lstrip()), text.find("}", head.end()) + 1
            if not at or text.find("{", head.end(), at) >= 0:
                raise self.error(start, "this block's braces are not closed")
            attributes = self._attributes(head.end(), at - 1)
            if head["kind"]:
                self._declare(head, attributes, start)
            elif not head["net"]:
                potentials.append((head["scope"], attributes, start))
        for potential in potentials:
            self._define(*potential)
        return self.network.build("potential")

    def _attributes(self, at: int, stop: int) -> Attributes:
        attributes: Attributes = {}
        for statement in self.source.text[at:stop].split(";"):
            if name := _NAME.match(statement):
                value, start = statement[name.end() :], at + name.end()
                stray = "=" in value and name[1] != "model_data"
                if stray or value.count("(") != value.count(")"):
                    raise self.error(start, f"{name[1]} lacks its ';' or a parenthesis")
                if name[1] in attributes and name[1] in ("data", "states"):
                    raise self.error(start, f"{name[1]} is given twice")
                attributes[name[1]] = value, start
            elif statement.strip():
                raise self.error(at + word_at(statement, 0), "expected 'name = value;'")
            at += len(statement) + 1
        return attributes

    def _declare(self, head: re.Match[str], attributes: Attributes, at: int) -> None:
        def words(name: str) -> list[str]:
            return self._words(attributes[name][0]) if name in attributes else []

        kind = head["kind"].removeprefix("discrete").split()[0].replace("node", "chance")
        states = words("states")
        if not any(states) and (values := words("state_values")):
            states = ranges(values) if words("subtype") == ["interval"] else values
        (key,) = self._words(head["key"]) if head["key"][0] == "\0" else [head["key"]]
        self.network.declare(key, states, at, kind, "".join(words("factorlab")))

    def _define(self, head: str, attributes: Attributes, at: int) -> None:
        network, (child, _, parents) = self.network, head.partition("|")
        if len(keys := self._words(child)) != 1:
            raise self.error(at, f"a potential needs one node before the '|', not {keys}")
        keys += self._words(parents)
        scope = network.scope(keys, at)
        kind, (data, start) = network.kinds[scope[0].name], attributes.get("data", (None, at))
        if kind == "decision":  # its data is a policy to start from
            network.define_node(scope, None, at)
        elif data is None:
            self._define_default(scope, attributes, at)
        elif kind == "continuous":
            network.define_node(scope, self._gaussian(keys, scope, data, start), at)
        else:
            flat = _flat(data)
            error: Locate = lambda i, why: self.error(start + word_at(flat, i), why)  # noqa: E731
            network.define_table(scope, self.source.numbers(flat, error), at, error)

    def _define_default(self, scope: list[Variable], attributes: Attributes, at: int) -> None:
        """Define a node without data: uniform, or a utility of zero."""
        child, network = scope[0], self.network
        if _flat(attributes.get("model_data", [""])[0]).strip():
            raise self.error(at, f"{child.name!r} has only model_data, which is not supported")
        if not child.discrete or attributes.keys() - _BESIDE_DATA:
            raise self.error(at, f"the potential of {child.name!r} has no data")
        cell = 0.0 if network.kinds[child.name] == "utility" else 1 / child.size
        cells = np.full(network.cells(scope, at), cell)
        network.define(Family(child, scope[1:], cells, lambda _, why: self.error(at, why)), at)

    def _gaussian(self, keys: list[str], scope: list[Variable], data: str, at: int) -> Gaussian:
        """Read ``normal(a + b * X, variance)`` for each state of the discrete parents."""
        name, (sizes, width) = scope[0].name, parent_shape(scope[1:])
        rows = self.network.cells(scope, at, 1 + width) // (1 + width)
        normals = list(_NORMAL.finditer(data))
        if len(normals) != rows or _flat(_NORMAL.sub("", data)).strip():
            raise self.error(at, f"{name!r} needs {rows} times normal(mean, variance), and no more")
        inputs = [key for key, v in zip(keys[1:], scope[1:], strict=True) if not v.discrete]
        columns = {key: i for i, key in enumerate([None, *inputs])}
        terms, variances = np.zeros((rows, 1 + width)), np.empty(rows)
        for row, normal in enumerate(normals):

            def error(_: int, why: str, at: int = at + normal.start()) -> FormatError:
                return self.error(at, why)

            mean, end, sums = normal[1], 0, [0.0] * (1 + width)
            while not end or end < len(mean):
                term = _TERM.match(mean, end)
                if not term or (key := term[4] or term[5]) not in columns:
                    raise error(0, f"the mean of {name!r} is not linear in its continuous parents")
                (size,) = self.source.numbers([term[3] or term[6] or "1"], error).tolist()
                sums[columns[key]] += -size if (term[1] + term[2]).count("-") == 1 else size
                end = term.end()
            terms[row], (variances[row],) = sums, self.source.numbers([normal[2].strip()], error)
            if variances[row] < 0:
                raise error(0, f"the variance of {name!r} is negative")
        weights = terms[:, 1:].reshape((*sizes, 1, width))
        return Gaussian(
            terms[:, 0].reshape((*sizes, 1)), variances.reshape((*sizes, 1, 1)), weights
        )


def _flat(text: str) -> str:
    return text.replace("(", " ").replace(")", " ")


def _unescaped(string: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", string) if "\\" in string else string


def write(model: Any) -> str:
    """Write a Bayesian network or an influence diagram."""
    nodes = export(model, "NET", decisions=True, own=_is_normal)
    keys, lines = (
        keys_for((node.name for node in nodes), _KEY),
        ["net\n{\n  node_size = (80 40);\n}"],
    )
    sizes = {node.name: len(node.states) for node in nodes}
    for node in nodes:
        key = keys[node.name]
        kind = node.kind if node.node is None else "node" if node.states else "continuous node"
        states = quoted("\0".join(node.states)).replace("\0", '" "')
        body = f"  states = ({states});\n" if node.states else ""
        if key != node.name or node.tied_to:
            body += f'  label = {quoted(node.name)};\n  factorlab = "{node.note(key)}";\n'
        lines.append(f"{kind} {key}\n{{\n{body}}}")
    for node in nodes:
        given = " | " * bool(node.parents) + " ".join([keys[parent] for parent in node.parents])
        body = ""
        if node.kind != "decision":
            axes = [sizes[name] for name in (node.name, *node.parents[::-1]) if sizes[name]]
            body = f"  data = {_nested(node.words or _normals(node.node, keys), axes)};\n"
        lines.append(f"potential ({keys[node.name]}{given})\n{{\n{body}}}")
    return "\n".join([*lines, ""])


def _nested(words: list[str], axes: list[int]) -> str:
    """Put a table in parentheses, given the size of each axis, fastest first."""
    size, between = axes[0] if axes else 1, [""]
    for depth, count in enumerate(axes[1:], 1):
        between[-1] = ")" * depth + "\n    " + "(" * depth
        between *= count
    between[-1] = ")" * len(axes)
    parts = [" "] * (2 * len(words))
    parts[::2], parts[2 * size - 1 :: 2 * size] = words, between
    return "(" * len(axes) + "".join(parts)


def _is_normal(node: Node) -> bool:
    scalars = all((variable.dim or 1) == 1 for variable in (*node.parents, node.child))
    return type(node.cpd) is Gaussian and scalars and not node.cpd.tied


def _normals(node: Any, keys: dict[str, str]) -> list[str]:
    cpd = node.cpd
    inputs = [keys[parent.name] for parent in node.parents if not parent.discrete]
    normals, rows = [], cpd.weights.reshape(cpd.mean.size, len(inputs)).tolist()
    for mean, variance, row in zip(cpd.mean.flat, cpd.cov.flat, rows, strict=True):
        terms = (f" {'+-'[w < 0]} {abs(w)!r} * {x}" for w, x in zip(row, inputs, strict=True))
        normals.append(f"normal({float(mean)!r}{''.join(terms)}, {float(variance)!r})")
    return normals
