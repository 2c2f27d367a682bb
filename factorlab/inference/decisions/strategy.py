"""A policy for each decision, and what follows from them."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.variable import Variable, look_up
from factorlab.errors import listing
from factorlab.inference.decisions.setting import Setting
from factorlab.inference.decisions.worth import ALL_PARTS, in_proportion
from factorlab.models.bayes_net import BayesNet
from factorlab.models.influence import InfluenceDiagram
from factorlab.planning.limits import require_axes
from factorlab.shown import Shown

if TYPE_CHECKING:
    import pandas as pd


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
            name: constant_rule(diagram.variables[name], taken[name])
            if name in taken
            else rules[name]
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
        setting = Setting(old.diagram, evidence, old.soft, old.limits, old.executor)
        labels, earlier = setting.case.labels, old.diagram.ancestors(name)
        worth, followed = setting.follow({name: policy, **self._rules} | {name: policy})
        free = [other for other in dict.fromkeys([name, *self._rules]) if other not in labels]
        stray = np.repeat([other in earlier for other in free], worth.counts)
        policies = np.hstack([followed, np.where(stray[:, None], worth.uniform(), followed)])

        weights = in_proportion(worth.run(policies, ALL_PARTS), 1, worth.starts[1], 3)
        gain, loss, chance = weights[:, :, 0].transpose(1, 2, 0)
        with np.errstate(invalid="ignore", over="ignore"):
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


def constant_rule(decision: Variable, label: Any) -> Factor:
    """Return the policy that always takes one action."""
    return wrap((decision,), 1.0 * (np.arange(decision.size) == decision.index(label)))
