"""Describe a model in the terms that other programs' formats share, or refuse it."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra.contraction import contract
from factorlab.algebra.factor import stored, wrap
from factorlab.algebra.semirings import SumProduct
from factorlab.aliases import Array
from factorlab.cpds.base import CPD
from factorlab.cpds.tabular import Tabular
from factorlab.errors import FormatError, listing
from factorlab.io.network import forgetful
from factorlab.io.source import MOST_CELLS
from factorlab.io.target import spell
from factorlab.models.bayes_net import BayesNet
from factorlab.models.model import Node

_NOT_TEXT = re.compile("[\0-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_NONE = np.empty(0)


class Entry(NamedTuple):
    """A node as text."""

    name: str
    kind: str  # chance, decision or utility
    states: list[str]
    parents: Sequence[str]
    words: list[str]  # its table, with the child fastest; or none, if the format has its `node`
    node: Node | None = None
    tied_to: str | None = None

    def note(self, key: str | None = None) -> str:
        """Write what `Network.declare` restores: a tie, and a name that is not the `key`."""
        noted = {"name": self.name} if key not in (None, self.name) else {}
        noted |= {"tied_to": self.tied_to} if self.tied_to else {}
        if not noted:
            return ""
        from urllib.parse import quote

        return ",".join(f"{what}:{quote(text, safe='')}" for what, text in noted.items())


def export(
    model: Any, form: str, decisions: bool = False, own: Callable[[Node], bool] = lambda _: False
) -> list[Entry]:
    """List a model's nodes, parents first, for the format `form`.

    It may have `decisions` and utilities, and its `own` way to write some nodes.
    """
    tables = {node.child.name: (node, x) for node, x in dense_tables(model, form, decisions, own)}
    kinds = getattr(model, "kinds", None) or dict.fromkeys(tables, "chance")
    arrays = [
        tables[name][1]
        if kind == "chance"
        else model.utilities[name].values
        if kind == "utility"
        else _NONE
        for name, kind in kinds.items()
    ]
    entries, variables, ties = [], model.variables, model.ties
    for (name, kind), words in zip(kinds.items(), spell_all(arrays), strict=True):
        states = [] if kind == "utility" else list(map(str, variables[name].states))
        if len(set(states)) < len(states):
            raise FormatError(f"{form} has text labels, and some of {variables[name]!r} read alike")
        if found := _NOT_TEXT.search("".join([name, *states])):
            raise FormatError(f"{form} cannot hold the {found[0]!r} in {name!r} or its states")
        if name in ties and not np.array_equal(tables[name][1], tables[ties[name]][1]):
            raise FormatError(
                f"{form} cannot tie {name!r} to {ties[name]!r}, as their tables differ"
            )
        node = tables[name][0] if kind == "chance" else None
        parents = [parent.name for parent in node.parents] if node else model.parents(name)
        entries.append(Entry(name, kind, states, parents, words, node, ties.get(name)))
    return entries


def dense_tables(
    model: Any, form: str, decisions: bool = False, own: Callable[[Node], bool] = lambda _: False
) -> list[tuple[Node, Array]]:
    """Return each chance node and its table (P..., states), which is empty for the `own`."""
    if isinstance(model, BayesNet):
        nodes = model.nodes()
    elif decisions and hasattr(model, "chance_nodes"):
        nodes = model.chance_nodes()
        if names := forgetful(model):
            raise FormatError(
                f"{form} is read with no forgetting, and {listing(names)} do not know all earlier "
                "decisions and what those knew; call no_forgetting() if they should"
            )
    else:
        raise FormatError(f"{form} cannot hold a {type(model).__name__}")
    tables, cells = [], 0
    for node in nodes:
        child, parents, cpd, _ = node
        if cpd.unset or cpd.fixed:
            raise FormatError(f"{form} cannot mark parameters of {child.name!r} as unset or fixed")
        if own(node):
            tables.append((node, _NONE))
            continue
        if cpd.is_input or not all(variable.discrete for variable in (*parents, child)):
            raise _refusal(form, cpd, child.name)
        cells += math.prod([parent.size for parent in parents]) * child.size
        if cells > MOST_CELLS:
            raise _refusal(form, cpd, child.name, f": as tables, it passes {MOST_CELLS:,} cells")
        tables.append((node, cpd.table if type(cpd) is Tabular else _expanded(node, form)))
    return tables


def _expanded(node: Node, form: str) -> Array:
    child, parents, cpd, factors = node
    factors = factors or CPD.factors(cpd, child, parents) or []
    names = [variable.name for variable in (*parents, child)]
    ones = [wrap((parent,), np.ones(parent.size)) for parent in parents]  # one may be in no factor
    table, beyond = stored(contract([*(f.to(SumProduct) for f in factors), *ones], keep=names))
    if beyond:
        raise _refusal(form, cpd, child.name, ": some of its probabilities are beyond float64")
    return table


def _refusal(form: str, cpd: CPD, name: str, why: str = "") -> FormatError:
    return FormatError(f"{form} cannot hold the {type(cpd).__name__} node {name!r}{why}")


def spell_all(tables: Sequence[Array]) -> list[list[str]]:
    """Return the words of each table."""
    words = spell(np.concatenate([_NONE, *tables], axis=None))
    starts = itertools.accumulate([table.size for table in tables], initial=0)
    return [words[start:stop] for start, stop in itertools.pairwise(starts)]


def joined(words: list[str], size: int, separator: str = " ") -> list[str]:
    """Join each `size` words into a row."""
    if size > 12:  # where slicing is the quicker
        return [separator.join(words[at : at + size]) for at in range(0, len(words), size)]
    return list(map(separator.join, zip(*[iter(words)] * size, strict=True)))


def quoted(text: str) -> str:
    """Write a string of BIF or NET."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def keys_for(names: Iterable[str], valid: re.Pattern[str]) -> dict[str, str]:
    """Give each name a distinct key: itself if it is `valid`, or else an identifier like it."""
    keys = {name: name for name in names}
    taken = set(keys)
    for number, name in enumerate(keys):
        if not valid.fullmatch(name):
            key = f"N{number}_" + re.sub(r"\W", "_", name, flags=re.ASCII)
            while key in taken:
                key += "_"
            keys[name] = key
    return keys
