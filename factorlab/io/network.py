"""Build a model from the nodes and tables of a file, whatever its format."""

import contextlib
import functools
import heapq
import itertools
import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from factorlab.algebra.semirings import LogSumExp
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Label
from factorlab.cpds.base import CPD, describe_row
from factorlab.cpds.tabular import EXACT, Tabular, first_bad_row, normalize_rows
from factorlab.errors import FormatError, ModelError, TooLarge, listing
from factorlab.inference.exact import VariableElimination
from factorlab.io.source import MOST_CELLS, Locate, Source
from factorlab.models.bayes_net import BayesNet
from factorlab.planning.limits import MOST_AXES

if TYPE_CHECKING:
    from factorlab.models.influence import InfluenceDiagram

ROUNDING = 1.000001e-3  # admits 0.333, 0.333, 0.333

_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class Family(NamedTuple):
    """One node's table as a file has it."""

    child: Variable  # a utility has one state
    parents: Sequence[Variable]
    cells: Array  # flat, with the child fastest and the first parent slowest
    error: Locate  # by row
    cpd: CPD | None = None  # in place of the numbers


class Network:
    """Collects a file's nodes, by the keys that the file calls them, and then their families.

    Each method takes the place `at` that `error` turns into a line.
    """

    def __init__(self, source: Source, error: Locate) -> None:
        self.source, self.error = source, error
        self.variables: dict[str, Variable] = {}  # by key; the rest goes by name
        self.kinds: dict[str, str] = {}  # chance, continuous, decision or utility
        self.families: dict[str, Family] = {}
        self._places: dict[str, int] = {}
        self._ties: dict[str, str] = {}
        self._cells = 0

    def declare(
        self, key: str, states: int | Sequence[Label], at: int, kind: str = "chance", note: str = ""
    ) -> Variable:
        """Add a node. Our writers leave a `note` of what the format has no place for."""
        name, noted = key, {}
        if note:
            from urllib.parse import unquote

            noted = {what: unquote(text) for what, text in re.findall(r"(\w+):([^,\s]*)", note)}
            name = noted.get("name", key)
        if key in self.variables or name in self.kinds:
            raise self.error(at, f"{key!r} is declared twice")
        if not isinstance(states, int) and _NOT_UTF8.search("".join(map(str, [key, *states]))):
            raise self.error(at, f"the name or a state of {key!r} is not UTF-8; save the file so")
        try:
            if kind == "continuous":
                variable = Variable(name, dim=1)
            else:
                variable = Variable(name, 1 if kind == "utility" else states)
        except ModelError as error:
            raise self.error(at, str(error)) from None
        self.variables[key], self.kinds[name], self._places[name] = variable, kind, at
        if "tied_to" in noted:
            self._ties[name] = noted["tied_to"]
        return variable

    def scope(self, keys: Sequence[str], at: int) -> list[Variable]:
        """Look up a child and then its parents."""
        for key in keys:
            if key not in self.variables:
                raise self.error(at, f"{key!r} is not a declared variable")
        if not keys or len(set(keys)) < len(keys):
            raise self.error(at, f"expected a child and distinct parents, not [{listing(keys)}]")
        scope = [self.variables[key] for key in keys]
        for parent in scope[1:]:
            kind = self.kinds[parent.name]
            if kind == "utility" or (kind == "continuous" and scope[0].discrete):
                raise self.error(at, f"{keys[0]!r} cannot have the {kind} parent {parent.name!r}")
        return scope

    def cells(self, scope: Sequence[Variable], at: int, width: int = 1) -> int:
        """Return the size of a table of `width` numbers a cell, and count it against the limit."""
        axes = [variable.size for variable in scope if variable.discrete]
        size = width * math.prod(axes[:MOST_AXES])
        self._cells += size
        if self._cells > MOST_CELLS or len(axes) > MOST_AXES:
            raise self.error(
                at,
                f"the table of {scope[0].name!r} takes the model over the limit of "
                f"{MOST_CELLS:,} cells, or has over {MOST_AXES} axes",
            )
        return size

    def define(self, family: Family, at: int) -> None:
        """Add a node's family."""
        name = family.child.name
        first = self.families.setdefault(name, family)
        harmless = self.kinds[name] == "decision" and first.parents == family.parents  # aGrUM's
        if first is not family and not harmless:
            raise self.error(at, f"{name!r} is defined a second time")

    def define_table(self, scope: list[Variable], cells: Array, at: int, error: Locate) -> None:
        """Add a family from all the numbers of its table; `error` goes by their index."""
        child, *parents = scope
        if len(cells) != (size := self.cells(scope, at)):
            raise error(0, f"{child.name!r} needs {size} numbers, not {len(cells)}")
        self.define(
            Family(child, parents, cells, lambda row, why: error(row * child.size, why)), at
        )

    def define_node(self, scope: list[Variable], cpd: CPD | None, at: int) -> None:
        """Add a decision, or a node whose CPD is not a table."""
        child, *parents = scope
        self.define(
            Family(child, parents, np.empty(0), lambda _, why: self.error(at, why), cpd), at
        )

    def build(self, table: str = "table") -> "BayesNet | InfluenceDiagram":
        """Make the model. `table` is the format's word for a family."""
        for variable in self.variables.values():
            if (name := variable.name) not in self.families:
                if self.kinds[name] != "decision":
                    raise self.error(self._places[name], f"{name!r} has no {table}")
                self.define_node([variable], None, self._places[name])
        decisions = {name for name, kind in self.kinds.items() if kind == "decision"}
        families = _parents_first([self.families[name] for name in self.kinds], decisions)
        net = self._bayes_net([f for f in families if self.kinds[f.child.name] != "utility"])
        return self._diagram(families, net) if decisions or len(net.cpds) < len(families) else net

    def _bayes_net(self, families: list[Family]) -> BayesNet:
        """Join the chance nodes and the decisions, which are taken at random."""
        net, emptied = BayesNet(), list[tuple[Family, Array]]()
        tables = _distributions([family for family in families if len(family.cells)], emptied)
        for child, parents, cells, error, cpd in families:
            try:
                if len(cells):
                    given: CPD = Tabular.of_distributions(next(tables))
                elif cpd is None:
                    net.add_variable(child, Tabular(np.ones(child.size) / child.size), ())
                    continue
                else:
                    (given := cpd).child(child.name, parents, child.states or None)
                if child.name in self._ties:
                    _add_tied(net, child, given, parents, self._ties[child.name])
                else:
                    net.add_variable(child, given, parents)
            except (ModelError, TooLarge) as problem:
                raise error(0, str(problem)) from None
        if emptied:
            _check_unreachable(net, emptied)
        return net

    def _diagram(self, families: list[Family], net: BayesNet) -> "InfluenceDiagram":
        from factorlab.models.influence import InfluenceDiagram

        diagram = InfluenceDiagram()
        for child, parents, cells, error, _ in families:
            name, names = child.name, [parent.name for parent in parents]
            try:
                if self.kinds[name] == "decision":
                    diagram.add_decision(name, child.states, names)
                elif self.kinds[name] == "utility":
                    diagram.add_utility(name, cells.reshape([v.size for v in parents]), names)
                else:
                    tie = net.ties.get(name)
                    cpd = None if tie else net.cpds[name]
                    diagram.add(name, cpd, names, child.states or None, tied_to=tie)
            except ModelError as problem:
                raise error(0, str(problem)) from None
        return diagram.no_forgetting() if forgetful(diagram) else diagram


def forgetful(diagram: "InfluenceDiagram") -> list[str]:
    """List the decisions that do not know all the earlier ones, and what those knew."""
    whole = diagram.no_forgetting()
    return [d for d in diagram.decisions if len(diagram.parents(d)) < len(whole.parents(d))]


def word_at(text: str, index: int) -> int:
    """Return the offset of a word by its index, or that of the last."""
    starts = [word.start() for word in itertools.islice(re.finditer(r"\S+", text), index + 1)]
    return starts[-1] if starts else 0


def ranges(bounds: Sequence[str]) -> list[str]:
    """Label the states of a node that gives only the bounds of its intervals."""
    return [f"{low}..{high}" for low, high in itertools.pairwise(bounds)]


def _distributions(families: list[Family], emptied: list[tuple[Family, Array]]) -> Iterator[Array]:
    """Check and normalise all tables at once. Rows of zeros go to `emptied`."""
    starts = list(itertools.accumulate([len(family.cells) for family in families], initial=0))
    cells = np.concatenate([family.cells for family in families])
    sizes = [family.child.size for family in families]
    lengths = np.repeat(sizes, np.diff(starts) // sizes)
    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.add.reduceat(cells, lengths.cumsum() - lengths)
    errors = np.abs(sums - 1)
    sound = cells.min() >= 0 and errors.max() <= ROUNDING
    if sound:
        cells /= np.where(errors < EXACT, 1.0, sums).repeat(lengths)
    for family, start, stop in zip(families, starts, starts[1:], strict=False):
        child = family.child
        table = cells[start:stop].reshape([v.size for v in (*family.parents, child)])
        if not sound:
            empty = np.asarray(~table.any(-1))
            table = np.where(empty[..., None], 1 / child.size, table)
            if problem := first_bad_row(table.reshape(-1, child.size), ROUNDING):
                raise _row_error(family, *problem)
            table = normalize_rows(table)
            emptied += [(family, empty)] * bool(empty.any())
        yield table


def _add_tied(
    net: BayesNet, child: Variable, cpd: CPD, parents: Sequence[Variable], leader: str
) -> None:
    """Restore a tie, unless another program has since changed one of the two nodes."""
    names = [parent.name for parent in parents]
    net.add(child.name, None, names, child.states or None, tied_to=leader)
    both = (x.bind(child, parents).factors(child, parents) for x in (cpd, net.cpds[leader]))
    own, shared = ([getattr(f, "rows", f.values).tobytes() for f in x or ()] for x in both)
    if own != shared:
        raise ModelError(f"{child.name!r} is noted as tied to {leader!r}, whose numbers differ")


def _check_unreachable(net: BayesNet, emptied: list[tuple[Family, Array]]) -> None:
    """Refuse a row of zeros, which has been made uniform, if its parents' states can occur."""
    prior = VariableElimination(net).infer()
    possible = functools.cache(
        lambda parents: prior.marginal(parents).to(LogSumExp).values > -np.inf
    )
    for family, empty in emptied:
        reached = empty
        with contextlib.suppress(TooLarge):
            reached = empty & possible(tuple(family.parents))
        if reached.any():
            raise _row_error(family, int(reached.argmax()), "sums to 0, not 1")


def _row_error(family: Family, row: int, problem: str) -> FormatError:
    return family.error(row, f"{describe_row(family.child.name, family.parents, row)} {problem}")


def _parents_first(families: list[Family], late: Collection[str]) -> list[Family]:
    """Sort topologically, keeping the file's order where it allows, and that of `late` first."""
    number = {family.child.name: i for i, family in enumerate(families)}
    if all(number[p.name] < i for i, family in enumerate(families) for p in family.parents):
        return families
    families = sorted(families, key=lambda family: family.child.name in late)
    number = {family.child.name: i for i, family in enumerate(families)}
    missing = [len(family.parents) for family in families]
    children: list[list[int]] = [[] for _ in families]
    for i, family in enumerate(families):
        for parent in family.parents:
            children[number[parent.name]].append(i)
    ready, order = [i for i, count in enumerate(missing) if not count], []
    while ready:
        i = heapq.heappop(ready)
        order.append(families[i])
        for child in children[i]:
            missing[child] -= 1
            if not missing[child]:
                heapq.heappush(ready, child)
    if len(order) < len(families):
        import graphlib

        try:
            arcs = {f.child.name: [parent.name for parent in f.parents] for f in families}
            graphlib.TopologicalSorter(arcs).prepare()
        except graphlib.CycleError as found:
            cycle = found.args[1]
            raise families[number[cycle[0]]].error(
                0, f"the arcs form a cycle: {listing(cycle)}"
            ) from None
    return order
