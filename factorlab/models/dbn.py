"""Dynamic Bayesian networks."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from factorlab.algebra.factor import as_names
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import Array, Seed
from factorlab.cpds.base import CPD, States
from factorlab.errors import EvidenceError, ModelError, listing
from factorlab.models.bayes_net import BayesNet
from factorlab.models.data import decode, encode_inputs
from factorlab.models.evidence import check_count
from factorlab.models.model import Names, Node, check_parents
from factorlab.planning.limits import Limits
from factorlab.shown import Shown

if TYPE_CHECKING:
    import pandas as pd

PREVIOUS = "[t-1]"


def prev(name: str) -> str:
    """Name a variable of the previous slice, as a parent or in a query."""
    (name,) = as_names([name])
    if not isinstance(name, str) or name.endswith(PREVIOUS):
        raise ModelError(f"prev reaches back one slice, not {name!r}; for more, add a copy node")
    return name + PREVIOUS


def base(name: str) -> str:
    """Undo `prev`."""
    return name.removesuffix(PREVIOUS)


class DBN(Shown):
    """A slice of variables that repeats over time, with parents in it and in the one before.

    Examples
    --------
    >>> from factorlab import Tabular
    >>> dbn = DBN()
    >>> dbn.add("H", Tabular([[0.9, 0.1], [0.2, 0.8]]), [prev("H")], initial=Tabular([0.6, 0.4]))
    >>> dbn.add("Y", Tabular([[0.8, 0.2], [0.3, 0.7]]), ["H"])
    >>> list(dbn.unroll(2).variables)
    ['H@0', 'Y@0', 'H@1', 'Y@1']
    """

    def __init__(self) -> None:
        self._first = BayesNet()
        self._cpds: dict[str, CPD] = {}
        self._parents: dict[str, tuple[str, ...]] = {}
        self._later: dict[str, Node] = {}  # those whose parents have all been added

    def add(
        self,
        name: str,
        cpd: CPD,
        parents: Names = (),
        states: States = None,
        *,
        initial: CPD | None = None,
        initial_parents: Names | None = None,
    ) -> None:
        """Add a variable, after its parents in the same slice.

        Parameters
        ----------
        name : str
        cpd : CPD
        parents : list of str
            ``prev(other)`` is in the previous slice, and may be added later.
        states : list of labels, optional
        initial : CPD, optional
            The CPD in the first slice. It is needed if any parent is in the previous one.
        initial_parents : list of str, optional
            Its parents; by default the same-slice ones of `parents`, in that order.

        Raises
        ------
        ModelError
            If a CPD does not fit its parents. The network is then unchanged.
        """
        if isinstance(name, str) and name.endswith(PREVIOUS):
            raise ModelError(f"the name {name!r} is that of a variable in the previous slice")
        names = check_parents(name, parents, self.variables, lambda parent: parent != base(parent))
        same = [parent for parent in names if parent == base(parent)]
        if initial is None and (len(same) < len(names) or initial_parents is not None):
            raise ModelError(f"{name!r} has other parents in the first slice, so it needs initial=")
        if not isinstance(cpd, CPD):
            raise ModelError(f"{name!r} needs a CPD, not {type(cpd).__name__}")
        first = self._first.do({})
        try:
            first.add(
                name, initial or cpd, same if initial_parents is None else initial_parents, states
            )
        except ModelError as error:
            raise ModelError(f"in the first slice, {error}" if initial else str(error)) from None
        if first.cpds[name].is_input != cpd.is_input:
            raise ModelError(f"{name!r} must be an input in every slice or in none")

        cpds, every = self._cpds | {name: cpd}, self._parents | {name: names}
        ready = {
            other: _later_node(first, other, cpds[other], its)
            for other, its in every.items()
            if other not in self._later and all(base(parent) in first.variables for parent in its)
        }
        self._first, self._cpds, self._parents = first, cpds, every
        self._later = self._later | ready

    @property
    def variables(self) -> Mapping[str, Variable]:
        """Each variable of a slice, by name."""
        return self._first.variables

    @property
    def cpds(self) -> Mapping[str, CPD]:
        """Each variable's CPD in every slice but the first."""
        return MappingProxyType(self._cpds)

    @property
    def initial(self) -> Mapping[str, CPD]:
        """Each variable's CPD in the first slice."""
        return self._first.cpds

    def parents(self, name: str) -> tuple[str, ...]:
        """Return a variable's parents in every slice but the first."""
        return look_up([name], self._parents)[0]

    def slices(self) -> tuple[list[Node], list[Node]]:
        """Return the nodes of the first slice, and those of every later one.

        Raises
        ------
        ModelError
            If a parent in the previous slice was never added.
        """
        absent = {base(p) for names in self._parents.values() for p in names} - set(self.variables)
        if absent:
            raise ModelError(f"prev refers to {listing(sorted(absent))}, which was never added")
        return self._first.nodes(), [self._later[name] for name in self.variables]

    def unroll(self, steps: int) -> BayesNet:
        """Return the network of `steps` slices, with nodes ``H@0``, ``H@1``, ... and tied CPDs."""
        check_count(steps, "the number of steps", 0)
        Limits().require(2000 * steps * len(self.variables), f"a network of {steps:,} slices")
        net, (first, later) = BayesNet(), self.slices()
        shared = {a.child.name for a, b in zip(first, later, strict=True) if a is b}
        for t in range(steps):
            for child, parents, cpd, _ in later if t else first:
                names = [f"{base(p.name)}@{t - (p.name != base(p.name))}" for p in parents]
                leader = 0 if child.name in shared else 1
                tie = f"{child.name}@{leader}" if t > leader else None
                states = child.states or None
                net.add(f"{child.name}@{t}", None if tie else cpd, names, states, tied_to=tie)
        return net

    def with_cpds(self, cpds: Mapping[str, CPD], initial: Mapping[str, CPD]) -> "DBN":
        """Return a copy with other CPDs, which are trusted to fit their families.

        `cpds` are for later slices and `initial` for the first; those not named are kept. A
        variable with one CPD for all slices still has one: from `cpds`, or else from `initial`.
        """
        dbn, shared, starts = self.__copy__(), [], {}
        for first, later in zip(*self.slices(), strict=True):
            name = first.child.name
            new, new_first = cpds.get(name), initial.get(name)
            if first is later:
                new = new_first = new or new_first
                shared.append(name)
            elif new:
                dbn._later[name] = _node(later.child, later.parents, new)
            if new_first:
                starts[name] = new_first
            dbn._cpds[name] = new or self._cpds[name]
        dbn._first = self._first.with_cpds(starts)
        return dbn._share(shared)

    @overload
    def do(self, interventions: Mapping[str, Any]) -> "DBN": ...
    @overload
    def do(self, interventions: Mapping[str, Any], steps: int) -> BayesNet: ...
    def do(self, interventions: Mapping[str, Any], steps: int | None = None) -> "DBN | BayesNet":
        """Return a new model in which the given variables are forced.

        Parameters
        ----------
        interventions : mapping
            From a name to the label or value that it has at every step, or to a mapping from
            the steps at which it is forced, counted from 0, to its value at each. With `steps`,
            an unrolled name such as ``H@3`` also picks one step.
        steps : int, optional
            The length to `unroll` to. Chosen steps need it, as the slices then differ.

        Returns
        -------
        DBN, or with `steps` a BayesNet
        """
        if not isinstance(interventions, Mapping):
            raise EvidenceError(f"do needs a mapping from names to values, not {interventions!r}")
        always, chosen = {}, {}
        for name, given in zip(as_names(interventions), interventions.values(), strict=True):
            if steps is not None and name not in self.variables and "@" in str(name):
                chosen[name] = given
                continue
            look_up([name], self.variables)
            if not isinstance(given, Mapping):
                always[name] = given
                continue
            if steps is None:
                raise EvidenceError(f"to force {name!r} at chosen steps, give the length as steps=")
            check_count(steps, "the number of steps", 0)
            for t, value in given.items():
                check_count(t, f"a step at which {name!r} is forced", 0)
                if t >= steps:
                    raise EvidenceError(f"{name!r} is forced at step {t}, past the last of {steps}")
                chosen[f"{name}@{t}"] = value
        dbn = self.__copy__()
        dbn._first = self._first.do(always)
        dbn._share(always)
        return dbn if steps is None else dbn.unroll(steps).do(chosen)

    def _share(self, names: Iterable[str]) -> "DBN":
        """Make the first slice's nodes of `names` serve in all slices."""
        nodes = {node.child.name: node for node in self._first.nodes()}
        for name in names:
            self._later[name], self._cpds[name] = nodes[name], nodes[name].cpd
            self._parents[name] = self._first.parents(name)
        return self

    def sample(self, steps: int, inputs: Any = None, seed: Seed = None) -> "pd.DataFrame":
        """Draw one sequence, as a DataFrame of `steps` rows like that of `BayesNet.sample`.

        `inputs` is data for the `Input` variables, in `steps` rows or in one for all.
        """
        check_count(steps, "the number of steps", 0)
        rng, (first, later) = np.random.default_rng(seed), self.slices()
        width = sum(variable.dim or 1 for variable in self.variables.values())
        Limits().require(16 * steps * width, f"{steps:,} steps", "Draw fewer.")
        drawn = encode_inputs(first, inputs, steps)
        for name, v in self.variables.items():
            drawn.setdefault(
                name, np.empty(steps, np.int64) if v.discrete else np.empty((steps, v.dim or 0))
            )

        def draw(nodes: list[Node], start: int, stop: int) -> None:
            for child, parents, cpd, _ in nodes:
                if not cpd.is_input and start < stop:
                    lags = [(base(p.name), p.name != base(p.name)) for p in parents]
                    given = [drawn[name][start - lag : stop - lag] for name, lag in lags]
                    target: Array = drawn[child.name][start:stop]
                    target[:] = np.reshape(
                        cpd.sample(child, given, stop - start, rng), target.shape
                    )

        # Only what the next slice depends on is drawn step by step.
        carried = {base(p) for names in self._parents.values() for p in names if p != base(p)}
        for name in reversed(self._parents):
            carried.update(self._parents[name] if name in carried else ())
        draw(first, 0, min(steps, 1))
        recurrent = [node for node in later if node.child.name in carried]
        for t in range(1, steps if recurrent else 0):
            draw(recurrent, t, t + 1)
        draw([node for node in later if node.child.name not in carried], 1, steps)
        return decode(self.variables.values(), map(drawn.__getitem__, self.variables))

    def __copy__(self) -> "DBN":
        dbn = DBN()
        dbn._first, dbn._cpds = self._first.do({}), dict(self._cpds)
        dbn._parents, dbn._later = dict(self._parents), dict(self._later)
        return dbn

    def __repr__(self) -> str:
        return f"<DBN: {len(self.variables):,} variables a slice>"


def previous(variable: Variable) -> Variable:
    """Return a variable's copy in the previous slice."""
    return Variable(prev(variable.name), variable.states or None, dim=variable.dim)


def _later_node(first: BayesNet, name: str, cpd: CPD, names: tuple[str, ...]) -> Node:
    if cpd is first.cpds[name] and names == first.parents(name):
        return next(node for node in first.nodes() if node.child.name == name)
    variables, child = first.variables, first.variables[name]
    parents = tuple(variables[p] if p == base(p) else previous(variables[base(p)]) for p in names)
    if (found := cpd.child(name, parents, child.states or None)) != child:
        raise ModelError(f"{name!r} is {child!r} in the first slice, and {found!r} in later ones")
    return _node(child, parents, cpd)


def _node(child: Variable, parents: tuple[Variable, ...], cpd: CPD) -> Node:
    cpd = cpd.bind(child, parents)
    return Node(child, parents, cpd, cpd.factors(child, parents))
