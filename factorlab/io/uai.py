"""The model and evidence files of the UAI inference competitions."""

import math
import re
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, stored, wrap
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.errors import FormatError, listing
from factorlab.io.export import dense_tables, spell_all
from factorlab.io.network import Network, word_at
from factorlab.io.source import MOST_STATES, Locate, Source
from factorlab.models.markov_net import MarkovNet
from factorlab.planning.limits import MOST_AXES


class _Words:
    """The words of a file, read in order. Line breaks mean nothing, and ``#`` starts a comment."""

    def __init__(self, source: Source) -> None:
        source.text = re.sub("#.*", "", source.text)
        self.source, self.words, self.at = source, source.text.split(), 0

    def error(self, index: int, message: str) -> FormatError:
        return self.source.error(word_at(self.source.text, max(0, index)), message)

    def after(self, start: int) -> Locate:
        return lambda index, message: self.error(start + index, message)

    def take(self, count: int, what: str) -> list[str]:
        if self.at + count > len(self.words):
            raise self.error(len(self.words), f"the file ends before {what}")
        self.at += count
        return self.words[self.at - count : self.at]

    def integer(self, what: str, least: int = 0, most: float = math.inf) -> int:
        word = self.take(1, what)[0]
        if not (word.isdecimal() and len(word) < 19 and least <= int(word) <= most):
            span = f"{least} or more" if most == math.inf else f"from {least} to {most}"
            raise self.error(self.at - 1, f"{what} must be an integer, {span}, not {word[:40]!r}")
        return int(word)

    def finish(self) -> None:
        if self.at < len(self.words):
            raise self.error(self.at, f"{self.words[self.at][:40]!r} stands after the end")


def read(source: Source) -> Any:
    """Parse a model file. The last variable of a scope is its fastest, and in BAYES the child."""
    words = _Words(source)
    kind = words.take(1, "the word MARKOV or BAYES")[0].upper()
    if kind not in ("MARKOV", "BAYES"):
        raise words.error(0, f"a UAI model starts with MARKOV or BAYES, not {kind[:40]!r}")
    n = words.integer("the number of variables")
    sizes = [words.integer(f"the size of variable {v}", 1) for v in range(n)]
    if sum(sizes) > MOST_STATES:
        raise words.error(2, f"the variables have over the limit of {MOST_STATES:,} states")
    network = Network(source, words.error)
    variables = [network.declare(str(v), size, 2 + v) for v, size in enumerate(sizes)]

    scopes = []
    for index in range(words.integer("the number of tables")):
        length = words.integer(f"the length of scope {index}", int(kind == "BAYES"), MOST_AXES)
        scope = [words.integer(f"a variable of scope {index}", 0, n - 1) for _ in range(length)]
        if len(set(scope)) < length:
            raise words.error(words.at - 1, f"scope {index} repeats a variable: {scope}")
        scopes.append(tuple(variables[v] for v in scope))
    starts, tables = [], []
    for index, members in enumerate(scopes):
        cells = math.prod([variable.size for variable in members])
        if (count := words.integer(f"the size of table {index}")) != cells:
            raise words.error(words.at - 1, f"table {index} needs {cells} numbers, not {count}")
        starts.append(words.at)
        numerals = words.take(count, f"the end of table {index}")
        tables.append(source.numbers(numerals, words.after(starts[-1])))
    words.finish()
    parts = list(zip(scopes, starts, tables, strict=True))
    if kind == "MARKOV":
        return MarkovNet([_factor(words, *part) for part in parts], variables)
    for (*parents, child), start, table in parts:
        network.define_table([child, *parents], table, start, words.after(start))
    return network.build()


def _factor(words: _Words, scope: tuple[Variable, ...], start: int, weights: Array) -> Factor:
    if weights.min() < 0:
        raise words.error(start + int(weights.argmin()), "a weight cannot be negative")
    return wrap(scope, weights.reshape([variable.size for variable in scope]))


def write(model: Any) -> str:
    """Write a network. Variables and states are numbered in the model's order."""
    if isinstance(model, MarkovNet):
        if hasattr(model, "features"):
            raise FormatError("UAI cannot hold a CRF's features, only the network of its given()")
        factors = model.factors()
        kind, scopes, tables = "MARKOV", [f.names for f in factors], list(map(_weights, factors))
    else:
        nodes = dense_tables(model, "UAI")
        if model.ties:
            raise FormatError(f"UAI cannot hold the ties of {listing(model.ties)}")
        kind, tables = "BAYES", [table for _, table in nodes]
        scopes = [tuple(v.name for v in (*node.parents, node.child)) for node, _ in nodes]
    number = {name: str(v) for v, name in enumerate(model.variables)}
    sizes = " ".join([str(variable.size) for variable in model.variables.values()])
    lines = [kind, str(len(number)), sizes, str(len(scopes))]
    lines += [" ".join([str(len(scope)), *map(number.__getitem__, scope)]) for scope in scopes]
    lines += [f"\n{len(words)}\n{' '.join(words)}" for words in spell_all(tables)]
    return "\n".join(lines) + "\n"


def _weights(factor: Factor) -> Array:
    if not all(variable.discrete for variable in factor.variables):
        raise FormatError(f"UAI cannot hold the Gaussian factor over {listing(factor.names)}")
    table, beyond = stored(factor.to(SumProduct))
    if beyond:
        raise FormatError(
            f"UAI holds plain weights, and those over {listing(factor.names)} are beyond float64"
        )
    return np.asarray(table, float)


def read_evidence(source: Source, case: int | None) -> dict[str, int]:
    """Parse ``count variable state ...``, or a number of cases and then that for each."""
    words = _Words(source)
    first = words.integer("the first count") if words.words else 0
    if len(words.words) == 1 + 2 * first:
        words.at, first = 0, 1
    cases: list[dict[str, int]] = []
    for _ in range(first):
        cases.append({})
        for _ in range(words.integer("the number of observed variables")):
            name, state = str(words.integer("a variable")), words.integer("a state")
            if cases[-1].setdefault(name, state) != state:
                raise words.error(words.at - 1, f"variable {name} is given two states")
    words.finish()
    cases = cases or [{}]
    if (case is None and len(cases) > 1) or not 0 <= (case or 0) < len(cases):
        raise words.error(0, f"the file holds {len(cases)} cases; say which case, counting from 0")
    return cases[case or 0]
