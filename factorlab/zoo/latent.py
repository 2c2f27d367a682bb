"""Mixtures and linear latent-variable models. Parameters that are not given are left unset."""

import itertools
from typing import Any

from factorlab.aliases import Seed
from factorlab.models.bayes_net import BayesNet
from factorlab.zoo.parameters import Labels, count, each, require, size
from factorlab.zoo.parts import Parts, standard_normal


def gaussian_mixture(
    components: Labels,
    dim: int = 1,
    *,
    covariance: str = "full",
    tied: bool = False,
    proportions: Any = None,
    mean: Any = None,
    cov: Any = None,
    seed: Seed = 0,
) -> BayesNet:
    """Return the mixture ``component -> x``.

    Parameters
    ----------
    components : int or list of labels
        There are k of them.
    dim : int
    covariance, tied
        As for `Gaussian`.
    proportions, mean, cov : array_like, shapes (k,), (k, dim), (k, dim, dim)
    seed : int or Generator
        For the stand-ins of parameters that are not given.
    """
    net, parts, k = BayesNet(), Parts(seed), size(components, "components")
    net.add("component", parts.table(proportions, "proportions", k), states=components)
    net.add("x", parts.gaussian((k,), dim, 0, mean, cov, None, covariance, tied), ["component"])
    return net


def factor_analysis(
    factors: int,
    dim: int,
    *,
    mean: Any = None,
    weights: Any = None,
    cov: Any = None,
    seed: Seed = 0,
) -> BayesNet:
    """Return ``z -> x``, where z is a fixed ``N(0, I)`` and x has independent noise.

    `mean` (dim,), the loadings `weights` (dim, factors) and `cov` (dim, dim) are those of x.
    """
    return _linear(factors, dim, "diag", mean, weights, cov, seed)


def probabilistic_pca(
    factors: int,
    dim: int,
    *,
    mean: Any = None,
    weights: Any = None,
    cov: Any = None,
    seed: Seed = 0,
) -> BayesNet:
    """Return `factor_analysis` with one variance for the noise of all components."""
    return _linear(factors, dim, "spherical", mean, weights, cov, seed)


def _linear(
    factors: int, dim: int, form: str, mean: Any, weights: Any, cov: Any, seed: Seed
) -> BayesNet:
    net = BayesNet()
    net.add("z", standard_normal(count(factors, "factors")))
    net.add("x", Parts(seed).gaussian((), dim, factors, mean, cov, weights, form), ["z"])
    return net


def mixture_of_factor_analysers(
    components: Labels,
    factors: int,
    dim: int,
    *,
    tied: bool = True,
    proportions: Any = None,
    mean: Any = None,
    weights: Any = None,
    cov: Any = None,
    seed: Seed = 0,
) -> BayesNet:
    """Return ``component -> x <- z``: a `factor_analysis` for each component.

    The parameters have a first axis of components. They share the noise if `tied`.
    """
    net, parts, k = BayesNet(), Parts(seed), size(components, "components")
    net.add("component", parts.table(proportions, "proportions", k), states=components)
    net.add("z", standard_normal(count(factors, "factors")))
    x = parts.gaussian((k,), dim, factors, mean, cov, weights, "diag", tied)
    net.add("x", x, ["component", "z"])
    return net


def independent_factor_analysis(
    sources: int,
    dim: int,
    components: int = 2,
    *,
    proportions: Any = None,
    densities: Any = None,
    mean: Any = None,
    weights: Any = None,
    cov: Any = None,
    seed: Seed = 0,
) -> BayesNet:
    """Return probabilistic ICA: ``component0 -> z0 -> x``, ``component1 -> z1 -> x``, ...

    Each source is a scalar mixture, with its `proportions` (sources, components) and one of the
    `densities`, a `Gaussian` of its component. The rest is as in `factor_analysis`. Inference
    visits all ``components ** sources`` combinations.
    """
    net, parts, k = BayesNet(), Parts(seed), count(components, "components")
    names = [f"z{i}" for i in range(count(sources, "sources"))]
    given = zip(
        each(proportions, "proportions", sources),
        each(densities, "densities", sources),
        strict=True,
    )
    for i, (chances, density) in enumerate(given):
        net.add(f"component{i}", parts.table(chances, "proportions", k))
        net.add(names[i], density or parts.gaussian((k,), 1), [f"component{i}"])
    net.add("x", parts.gaussian((), dim, sources, mean, cov, weights, "diag"), names)
    return net


def tree_autoregression(
    depth: int,
    branching: int = 2,
    dim: int = 1,
    *,
    mean: Any = None,
    weights: Any = None,
    cov: Any = None,
    seed: Seed = 0,
) -> BayesNet:
    """Return the multiscale model in which each node is linear in its parent, with noise.

    The root is ``x``, its children ``x_0``, ``x_1``, ..., theirs ``x_0_0``, ..., for `depth`
    levels below the root. The nodes of a level are tied. `mean` and `cov` have an item for each
    level, from the root, and `weights` for each level below it.
    """
    net, parts, levels = BayesNet(), Parts(seed), count(depth, "depth", 0) + 1
    require((64 * count(branching, "branching") ** min(depth, 64),), "the tree")
    means, covs = each(mean, "mean", levels), each(cov, "cov", levels)
    net.add("x", parts.gaussian((), dim, 0, means[0], covs[0]))
    above = ["x"]
    for given in zip(means[1:], covs[1:], each(weights, "weights", depth), strict=True):
        level = {f"{up}_{i}": up for up, i in itertools.product(above, range(branching))}
        first, *rest = above = list(level)
        net.add(first, parts.gaussian((), dim, dim, *given), [level[first]])
        for name in rest:
            net.add(name, parents=[level[name]], tied_to=first)
    return net
