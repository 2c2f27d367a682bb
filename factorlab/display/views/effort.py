"""Whether a result that is computed on demand is cheap enough to compute for a picture."""

import math

from factorlab.inference.beliefs import Beliefs
from factorlab.inference.exact import JunctionTree
from factorlab.inference.hybrid_beliefs import HybridBeliefs
from factorlab.inference.quickscore import Quickscore
from factorlab.models.queries import Shape
from factorlab.planning.program import Goal

MOST_FLOPS = 1e8  # a few tenths of a second, for both passes
MOST_TABLES = 3000  # planning more takes as long
MOST_COMPONENTS, MOST_NODES = 8192, 60  # of a model whose mixtures are all taken apart
NOT_YET = "The marginals are not computed yet, and may take a while; .view() computes them."


def on_numpy(beliefs: Beliefs) -> Beliefs:
    """Leave JAX and PyTorch out of it, so that a picture compiles and records nothing."""
    if seen := getattr(beliefs, "seen", None):  # whose class needs an optional package
        return Beliefs(beliefs.engine, seen.detached(), beliefs.batched)
    return beliefs


def marginals_are_cheap(beliefs: Beliefs) -> bool:
    """Say whether all marginals of some cases are there, or take under a second."""
    engine, cases = beliefs.engine, beliefs.cases
    if not engine.exact or isinstance(engine, Quickscore) or beliefs._all is not None:
        return True  # these do their work in `infer`
    if isinstance(beliefs, HybridBeliefs):
        if (solved := beliefs._whole) is None:
            return mixtures_are_cheap(beliefs)
        if "marginals" in vars(solved):
            return True
        engine, cases = solved.inner, solved.cases
    problem = engine.snapshot.problem
    if len(problem.inputs) > MOST_TABLES:
        return False
    if isinstance(engine, JunctionTree) and engine.all_at_once and not beliefs.batched:
        flops: float = engine.queries.solver(cases, Goal.MARGINALS).program.plan.flops  # cached
    elif isinstance(engine, JunctionTree):
        flops = engine.queries._rough_flops(Shape(cases.observed))
    else:  # nothing is known of the engine, so allow for the joint table
        hidden = set(range(len(problem.sizes))) - cases.observed
        flops = 20 * len(problem.sizes) * problem.cells(hidden)
    return bool(flops * cases.states.shape[1] <= MOST_FLOPS)


def mixtures_are_cheap(beliefs: Beliefs) -> bool:
    """Say whether each continuous variable can be taken apart into its Gaussians."""
    model, cases = beliefs.engine.snapshot, beliefs.cases
    if max(len(model.shown), model.components) > MOST_NODES:
        return False
    sizes = [v.size or 1 for i, v in enumerate(model.shown) if i not in cases.observed]
    return bool(math.prod(sizes) * model.components * cases.states.shape[1] <= MOST_COMPONENTS)
