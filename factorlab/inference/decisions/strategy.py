"""A policy for each decision, and what follows from them."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names, wrap
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.solver import ExecutorName, check_executor
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import Array
from factorlab.cpds.tabular import Tabular
from factorlab.errors import EvidenceError, ModelError, listing
from factorlab.inference.case import Case
from factorlab.inference.decisions.proportion import in_proportion
from factorlab.inference.decisions.worth import ALL_PARTS, Worth
from factorlab.models.bayes_net import BayesNet
from factorlab.models.evidence import Evidence
from factorlab.models.influence import InfluenceDiagram
from factorlab.planning.limits import MAX_FLOPS, Limits, require_axes
from factorlab.shown import Shown

if TYPE_CHECKING:
    import pandas as pd


def check_diagram(diagram: object) -> None:
    """Refuse what is not an `InfluenceDiagram`."""
    if not isinstance(diagram, InfluenceDiagram):
        raise ModelError(f"expected an InfluenceDiagram, not {type(diagram).__name__}")


class Setting:
    """A diagram as it is now, with its evidence and the limits on working with it."""

    def __init__(
        self,
        diagram: InfluenceDiagram,
        evidence: Evidence | None,
        limits: Limits,
        executor: ExecutorName,
    ) -> None:
        check_diagram(diagram)
        check_executor(executor)
        self.diagram, self.limits, self.executor = copy.copy(diagram), limits, executor
        self.case = Case(diagram.nodes(), evidence, diagram.decisions)
        self.evidence = copy.deepcopy(dict(evidence.items())) if evidence is not None else {}

    def worth(self, needed: Sequence[int], families: Sequence[tuple[Variable, ...]]) -> Worth:
        """Plan for the chance variables that are `needed`, and policies over `families`."""
        case = self.case
        tables = case.tables(needed) + case.integrals(needed)
        utilities = list(map(case.condition, self.diagram.utilities.values()))
        return Worth(tables, utilities, families, self.limits, self.executor)

    def follow(self, rules: Mapping[str, Factor]) -> tuple[Worth, Array]:
        """Plan for given policies, and lay them out as (cells, 1). Taken decisions have none."""
        case, diagram = self.case, self.diagram
        tables = [case.condition(rule) for name, rule in rules.items() if name not in case.labels]
        used = {
            case.model.number[name]
            for factor in (*tables, *diagram.utilities.values())
            for name in factor.names
        }
        needed = case.model.ancestors(used.union(case.cases.observed, case.cases.partly))
        chance = [v for v in sorted(needed) if case.model.shown[v].name not in rules]
        cells = np.concatenate([[], *(table.values for table in tables)], axis=None)
        return self.worth(chance, [table.variables for table in tables]), cells[:, None]

    def weigh(self, worth: Worth, policies: Array) -> float:
        """Return the expected utility of one strategy, and refuse impossible evidence."""
        if math.isnan(value := worth.expected_utility(policies)):
            raise self.case.impossible()
        return value


class ByDecision(Mapping[str, Factor]):
    """A table for each decision, made when it is first read: some may be too large to make."""

    def __init__(self, names: Mapping[str, Any], make: Callable[[str], Factor]) -> None:
        self._names, self._make, self._made = names, make, dict[str, Factor]()

    def __getitem__(self, name: str) -> Factor:
        if name not in self._names:
            raise KeyError(f"{name!r} is not among the decisions {listing(self._names)}")
        if name not in self._made:
            self._made[name] = self._make(name)
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<tables for {listing(self._names)}>"


class Strategy(Shown):
    """A policy for each decision of a diagram. `solve` and `evaluate` return it."""

    def __init__(
        self, setting: Setting, rules: Mapping[str, Factor], expected_utility: float, optimal: bool
    ) -> None:
        self._setting, self._expected_utility, self._optimal = setting, expected_utility, optimal
        diagram, taken = setting.diagram, setting.case.labels
        self._rules = {
            name: _constant(diagram.variables[name], taken[name]) if name in taken else rules[name]
            for name in diagram.decisions
        }

    @property
    def diagram(self) -> InfluenceDiagram:
        """A copy of the diagram as it was."""
        return copy.copy(self._setting.diagram)

    @property
    def expected_utility(self) -> float:
        """The expected sum of the utilities, given the evidence."""
        return self._expected_utility

    @property
    def optimal(self) -> bool:
        """Whether it is certain that no strategy does better."""
        return self._optimal

    @cached_property
    def policies(self) -> Mapping[str, Factor]:
        """Each decision's probability of each action, over its parents and then itself.

        Those of `solve` are one-hot.
        """
        return ByDecision(self._rules, self._policy)

    @property
    def minimal_policies(self) -> Mapping[str, Factor]:
        """The `policies` without the parents that cannot matter, or that the evidence fixes."""
        return dict(self._rules)

    @cached_property
    def action_utilities(self) -> Mapping[str, Factor]:
        """The expected total utility of each action in each situation, with the axes of `policies`.

        The other decisions follow the strategy. For a situation to which it never leads, the
        earlier ones are taken at random. One that cannot arise even then has NaN.
        """
        return ByDecision(self._rules, self._action_utilities)

    @property
    def network(self) -> BayesNet:
        """A new Bayesian network, in which each decision has its minimal policy as its CPD.

        The evidence on chance variables is not part of it: pass that to an engine.
        """
        return self._setting.diagram.network(self._rules)

    def to_pandas(self, decision: str) -> "pd.DataFrame":
        """Return a row for each situation: each action's expected utility, and the action taken.

        The last column is named after the decision, and has the likeliest action of its policy.
        """
        import pandas as pd

        look_up([decision], self._rules)
        policy = self.policies[decision]
        *parents, variable = policy.variables
        index = wrap(tuple(parents), policy.values[..., 0]).to_pandas().index
        values = self.action_utilities[decision].values.reshape(-1, variable.size)
        frame = pd.DataFrame(values, index, pd.Index(variable.states, tupleize_cols=False))
        actions = [variable.states[i] for i in policy.values.argmax(-1).flat]
        frame.insert(variable.size, decision, pd.Series(actions, index), allow_duplicates=True)
        return frame

    def _policy(self, name: str) -> Factor:
        diagram = self._setting.diagram
        family = tuple([diagram.variables[v] for v in (*diagram.parents(name), name)])
        cells = min(math.prod([v.size for v in family]), 10**300)
        advice = "Read minimal_policies, which leaves out what cannot matter."
        self._setting.limits.require(16 * cells, f"the policy of {name!r}", advice)
        require_axes(len(family))
        return wrap(family, np.ones([v.size for v in family])) * self._rules[name]

    def _action_utilities(self, name: str) -> Factor:
        old, policy = self._setting, self.policies[name]
        evidence = {other: given for other, given in old.evidence.items() if other != name}
        setting = Setting(old.diagram, evidence, old.limits, old.executor)
        labels, earlier = setting.case.labels, old.diagram.ancestors(name)
        worth, followed = setting.follow({name: policy, **self._rules} | {name: policy})
        free = [other for other in dict.fromkeys([name, *self._rules]) if other not in labels]
        stray = np.repeat([other in earlier for other in free], worth.counts)
        policies = np.hstack([followed, np.where(stray[:, None], worth.uniform(), followed)])

        weights = in_proportion(worth.run(policies, ALL_PARTS), 1, worth.starts[1], 3)
        gain, loss, chance = weights[:, :, 0].transpose(1, 2, 0)
        with np.errstate(invalid="ignore"):
            on_path, off_path = worth.centre + (gain - loss) / chance
        reached = chance[0].reshape(-1, worth.actions[0]).any(1).repeat(worth.actions[0])
        values = np.full(policy.values.shape, math.nan)
        view = values[setting.case.index(policy.variables)]
        view[...] = np.where(reached, on_path, off_path).reshape(view.shape)
        return wrap(policy.variables, values)

    def __repr__(self) -> str:
        status = "optimal" if self._optimal else "not known to be optimal"
        return (
            f"<Strategy: {len(self._rules):,} decisions, "
            f"expected utility {self._expected_utility:.8g}, {status}>"
        )


def evaluate(
    diagram: InfluenceDiagram,
    policies: Mapping[str, Any] | Strategy,
    evidence: Evidence | None = None,
    *,
    memory_limit: float | None = None,
    max_flops: float = MAX_FLOPS,
    executor: ExecutorName = "auto",
) -> Strategy:
    """Work out what a given strategy is worth.

    Parameters
    ----------
    diagram : InfluenceDiagram
    policies : Strategy, or mapping from each decision to one of these
        - an action's label, to be taken always;
        - a function from the parents' labels, in order, to an action;
        - an array (P..., actions) of probabilities;
        - a `Factor` of probabilities, over the decision and any of its parents.
    evidence, memory_limit, max_flops, executor
        As for `solve`.

    Examples
    --------
    >>> from factorlab.zoo.decisions import oil_wildcatter
    >>> round(evaluate(oil_wildcatter(), {"Test": "no", "Drill": "yes"}).expected_utility, 6)
    20.0
    """
    setting = Setting(diagram, evidence, Limits(memory_limit, max_flops), executor)
    if isinstance(policies, Strategy):
        policies = policies.minimal_policies
    if not isinstance(policies, Mapping):
        raise ModelError(f"policies must be a mapping by decision, not {type(policies).__name__}")
    given = {
        name: label for name, label in setting.case.labels.items() if name in diagram.decisions
    }
    given = dict(zip(as_names(policies), policies.values(), strict=True)) | given
    if unknown := [name for name in given if diagram.kinds.get(name) != "decision"]:
        raise EvidenceError(
            f"{listing(unknown)} cannot have a policy: "
            f"the decisions are {listing(diagram.decisions)}"
        )
    if absent := [name for name in diagram.decisions if name not in given]:
        raise ModelError(f"every decision needs a policy, and there is none for {listing(absent)}")
    rules = {name: _rule(diagram, name, given[name]) for name in diagram.decisions}
    return Strategy(setting, rules, setting.weigh(*setting.follow(rules)), optimal=False)


def _constant(decision: Variable, label: Any) -> Factor:
    return wrap((decision,), 1.0 * (np.arange(decision.size) == decision.index(label)))


def _rule(diagram: InfluenceDiagram, name: str, given: Any) -> Factor:
    """Check a policy in any of its forms, and make it a table."""
    decision, parents = (
        diagram.variables[name],
        [diagram.variables[p] for p in diagram.parents(name)],
    )
    if isinstance(given, Factor):
        if decision not in given.variables or not {*given.variables} <= {*parents, decision}:
            raise ModelError(
                f"the policy of {name!r} must be over {decision!r} and any of its parents "
                f"[{listing(parents)}], not over {listing(given.variables)}"
            )
        parents = [v for v in parents if v in given.variables]
        given = given.to(SumProduct).transpose(parents, decision).values
    elif callable(given):
        shape = [v.size for v in (*parents, decision)]
        Limits().require(32 * min(math.prod(shape), 10**300), f"the policy of {name!r}", "")
        situations = itertools.product(*(v.states for v in parents))
        actions = np.array([decision.index(given(*labels)) for labels in situations])
        given = (actions[:, None] == np.arange(decision.size)).reshape(shape)
    elif not isinstance(given, list | tuple | np.ndarray) or (
        isinstance(given, tuple) and given in decision.states
    ):
        return _constant(decision, given)
    table = Tabular(given)
    return table.factors(table.child(name, parents, decision.states), parents)[0]
