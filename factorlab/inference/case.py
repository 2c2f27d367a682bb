"""One case's evidence taken into a directed model, which leaves tables over hidden variables."""

from collections.abc import Collection, Sequence
from typing import Any

from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.variable import Variable
from factorlab.errors import ImpossibleEvidence
from factorlab.inference.exact import VariableElimination
from factorlab.inference.hybrid import Conditioned
from factorlab.inference.hybrid_beliefs import reduce
from factorlab.inference.results import impossible
from factorlab.models.evidence import Evidence, Soft, add_soft, encode_evidence
from factorlab.models.model import Node
from factorlab.models.snapshot import Snapshot
from factorlab.models.summing import log_factors
from factorlab.planning.program import Goal


class Case:
    """Checked evidence on `nodes`, of which the inputs named in `free` need not be observed.

    Attributes
    ----------
    model : Snapshot
        The numbered variables, without their factors.
    cases : Cases
        Without the soft evidence.
    labels : dict of str to label
        The states of the observed discrete variables.
    likelihoods : list of Factor
        The soft evidence, without observed axes.
    seen : frozenset of int
        The variables with any evidence: whole, on some components, or soft.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        evidence: Evidence | None,
        soft: Soft | None = None,
        free: Collection[str] = (),
    ) -> None:
        self.nodes = nodes
        self.model = model = Snapshot([node.child for node in nodes], [], nodes)
        model.inputs = model.inputs.difference([model.number[name] for name in free])
        self.cases = encode_evidence(model, evidence, None)
        self.labels = {
            variable.name: variable.states[self.cases.states[v, 0]]
            for v in self.cases.observed
            if (variable := model.variables[v]).discrete
        }
        self._with_soft = cases = add_soft(model, self.cases, soft)
        self.seen = cases.observed.union(cases.partly, cases.weighted)
        self.likelihoods: list[Factor] = []
        if given := cases.likelihoods:
            for v, start, stop in zip(cases.weighted, given.starts, given.starts[1:], strict=False):
                semiring = LogSumExp if given.in_logs else SumProduct
                factor = Factor([model.variables[v]], given.cells[start:stop, 0], semiring)
                self.likelihoods.append(self.condition(factor.to(SumProduct)))

    def condition(self, factor: Factor) -> Factor:
        """Drop the observed axes of a table."""
        seen = self.labels and {n: self.labels[n] for n in factor.names if n in self.labels}
        return factor.condition(seen) if seen else factor

    def index(self, variables: Sequence[Variable]) -> tuple[Any, ...]:
        """Return the index that views what `condition` keeps of an array over `variables`."""
        labels = self.labels
        return ..., *(
            v.index(labels[v.name]) if v.name in labels else slice(None) for v in variables
        )

    def tables(self, needed: Sequence[int]) -> list[Factor]:
        """Return the tables that some nodes have whatever the evidence, conditioned on it."""
        return [
            self.condition(factor.detach().to(SumProduct))
            for v in needed
            for factor in self.nodes[v].factors or ()
            if not isinstance(factor, GaussianFactor)
        ]

    def integrals(self, needed: Sequence[int]) -> list[Factor]:
        """Return what is left of the continuous variables that `needed` or the evidence rest on."""
        if not self.model.offsets:
            return []
        factors = [factor for node in self.nodes for factor in node.factors or ()]
        engine = VariableElimination(Snapshot(self.model.shown, factors, self.nodes))
        solved = Conditioned(reduce(engine, self.cases, tuple(needed)), self.cases, Goal.TOTAL)
        return [f.to(SumProduct) for f in log_factors(solved.inner.snapshot, solved.cases, ())]

    def impossible(self) -> ImpossibleEvidence:
        """Make the error for evidence of probability zero."""
        return impossible(self.model, self._with_soft)
