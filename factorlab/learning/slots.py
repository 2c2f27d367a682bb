"""The sets of parameters that a fit may change: one for each node, tied group or kind of slice."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from factorlab.algebra.factor import as_names
from factorlab.algebra.variable import look_up
from factorlab.cpds.base import CPD, parent_shape
from factorlab.cpds.learner import Learner, Setting
from factorlab.cpds.penalty import L2
from factorlab.cpds.priors import Prior
from factorlab.errors import ModelError
from factorlab.models.bayes_net import BayesNet
from factorlab.models.dbn import DBN, base
from factorlab.models.model import Node

Directed = BayesNet | DBN
Fixed = Iterable[str] | Mapping[str, Any]
INITIAL = "initial"


class Slot(NamedTuple):
    """One CPD, and the nodes that use it, each with its kind of slice."""

    name: str
    places: list[tuple[int, Node]]
    free: frozenset[str]

    @property
    def node(self) -> Node:
        """The first of the nodes."""
        return self.places[0][1]

    @property
    def names(self) -> set[str]:
        """The variables in the families of all the nodes."""
        return {base(v.name) for _, node in self.places for v in (*node.parents, node.child)}


def slices_of(model: Directed) -> Sequence[list[Node]]:
    """List the nodes of each kind of slice; a static network has one kind."""
    return model.slices() if isinstance(model, DBN) else [model.nodes()]


def find_slots(model: Directed, fixed: Fixed) -> list[Slot]:
    """List the CPDs that have parameters which are neither `fixed` nor marked as such."""
    groups: dict[str, list[tuple[int, Node]]] = {}
    if isinstance(model, DBN):
        for first, later in zip(*model.slices(), strict=True):
            groups[later.child.name] = [(1, later)]
            groups.setdefault(first.child.name + "@0" * (first is not later), []).append((0, first))
    else:
        for node in model.nodes():
            name = node.child.name
            groups.setdefault(model.ties.get(name, name), []).append((0, node))
    held = dict(fixed) if isinstance(fixed, Mapping) else dict.fromkeys(as_names([fixed]), True)
    look_up(list(held), dict(model.variables) | dict.fromkeys(groups))
    if wrong := [given for given in held.values() if not isinstance(given, bool | Iterable)]:
        raise ModelError(f"fixed must give each node a list of parameters, not {wrong[0]!r}")
    slots = []
    for name, places in groups.items():
        cpd = places[0][1].cpd
        free = set(cpd.learnable) - cpd.fixed
        for kind, node in places:
            given = held.get(node.child.name, ())
            if isinstance(model, DBN) and not isinstance(given, bool):
                given = _of_slice(given, kind, len(places) == 2, node.child.name)
            try:
                free -= cpd.named(given)
                free -= cpd.named(held.get(name, ()) if name not in model.variables else ())
            except ModelError as error:
                raise ModelError(f"in fixed[{node.child.name!r}], {error}") from None
        slots += [Slot(name, places, frozenset(free))] * bool(free)
    return slots


def _of_slice(given: Any, kind: int, shared: bool, name: str) -> list[str] | bool:
    """Pick the parameters of one kind of slice: ``"initial"`` and ``"initial.cov"`` are first."""
    listed = [str(p).partition(".") for p in ([given] if isinstance(given, str) else given)]
    first = [tail for head, _, tail in listed if head == INITIAL]
    if first and shared:
        raise ModelError(f"{name!r} has one CPD for all slices, so {INITIAL!r} cannot be fixed")
    return ["".join(p) for p in listed if p[0] != INITIAL] if kind else "" in first or first


def with_cpds(model: Directed, slots: Sequence[Slot], cpds: Sequence[CPD]) -> Any:
    """Return the model with other CPDs in the slots."""
    kinds: tuple[dict[str, CPD], ...] = {}, {}
    for slot, cpd in zip(slots, cpds, strict=True):
        for kind, node in slot.places:
            kinds[kind][node.child.name] = cpd
    return model.with_cpds(*kinds[::-1]) if isinstance(model, DBN) else model.with_cpds(kinds[0])


def make_learners(
    model: Directed, slots: Sequence[Slot], prior: Any, always: set[str], ever: set[str]
) -> list[Learner[Any]]:
    """Make a learner for each slot, for data that observes some variables `always` or `ever`.

    `prior` is one, or a list of which each node takes the first that suits it, or a mapping.
    """
    shared = [] if prior is None or isinstance(prior, Mapping) else prior
    shared = list(shared) if isinstance(shared, list | tuple) else [shared]
    named = prior if isinstance(prior, Mapping) else {}
    look_up(list(named), {slot.name: None for slot in slots} | dict(model.variables))
    if wrong := [p for p in (*shared, *named.values()) if not isinstance(p, Prior)]:
        raise ModelError(f"a prior must be like fl.Dirichlet(1) or fl.BDeu(1), not {wrong[0]!r}")
    learners, fitted = [], {slot.name for slot in slots}
    for slot in slots:
        (child, parents, cpd, _), names = slot.node, slot.names
        setting = Setting(child, parents, slot.free, None, names <= always, not names <= ever)
        learner = cpd.learner(setting)
        keys = [n for n in (slot.name, *(n.child.name for _, n in slot.places)) if n in named]
        suited = [named[n] for n in keys] or [p for p in shared if isinstance(p, learner.priors)]
        try:
            if suited and not isinstance(suited[0], learner.priors):
                kinds = type(cpd).__name__, type(suited[0]).__name__
                raise ModelError(f"{slot.name!r} is a {kinds[0]}, which takes no {kinds[1]} prior")
            learner = cpd.learner(setting._replace(prior=suited[0])) if suited else learner
        except ModelError:  # a first slice borrows the prior of the later ones only if it suits
            if not keys or keys[0] == slot.name or keys[0] not in fitted:
                raise
        learners.append(learner)
    return learners


def require_taken(prior: Any, make: Callable[[], list[Learner[Any]]]) -> None:
    """Refuse a penalty on weights that no node takes, though some have weights."""
    learners = make() if isinstance(prior, L2) else []
    names = [x.child.name for x in learners if "weights" in x.free and parent_shape(x.parents)[1]]
    if names and not any(learner.prior for learner in learners):
        raise ModelError(
            f"{names[0]!r} takes no L2 prior; a Gaussian's weights are shrunk by "
            "fl.NormalInverseWishart(precision=strength)"
        )
