"""A diagram with its evidence: what solving and evaluating both start from."""

import copy
import math
from collections.abc import Mapping, Sequence

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.solver import ExecutorName, check_executor
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.errors import ModelError, RangeError
from factorlab.inference.case import Case
from factorlab.inference.decisions.worth import Worth
from factorlab.models.evidence import Evidence, Soft
from factorlab.models.influence import InfluenceDiagram
from factorlab.planning.limits import Limits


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
        soft: Soft | None,
        limits: Limits,
        executor: ExecutorName,
    ) -> None:
        check_diagram(diagram)
        check_executor(executor)
        self.diagram, self.limits, self.executor = copy.copy(diagram), limits, executor
        self.case = Case(diagram.nodes(), evidence, soft, diagram.decisions)
        self.evidence = copy.deepcopy(dict(evidence.items())) if evidence is not None else {}
        self.soft = copy.deepcopy(dict(soft.items())) if soft is not None else None

    def worth(self, needed: Sequence[int], families: Sequence[tuple[Variable, ...]]) -> Worth:
        """Plan for the chance variables that are `needed`, and policies over `families`."""
        case = self.case
        tables = case.tables(needed) + case.integrals(needed) + case.likelihoods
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
        needed = case.model.ancestors(used.union(case.seen))
        chance = [v for v in sorted(needed) if case.model.shown[v].name not in rules]
        cells = np.concatenate([[], *(table.values for table in tables)], axis=None)
        return self.worth(chance, [table.variables for table in tables]), cells[:, None]

    def weigh(self, worth: Worth, policies: Array) -> float:
        """Return the expected utility of one strategy, and refuse impossible evidence."""
        if math.isnan(value := worth.expected_utility(policies)):
            raise self.case.impossible()
        if math.isinf(value):
            raise RangeError("the expected utility is beyond float64: scale the utilities down")
        return value
