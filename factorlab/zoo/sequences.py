"""Hidden Markov models and linear dynamical systems.

Below, k is the number of states, and d the length of an observation. Parameters that are left out
are drawn from `seed` and marked as unset, so that `fit` first draws them from the data.
"""

from typing import Any

import numpy as np

from factorlab.aliases import Array, Seed
from factorlab.cpds.base import CPD
from factorlab.cpds.flat import Flat
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.input import Input
from factorlab.cpds.tabular import Tabular
from factorlab.errors import ModelError
from factorlab.models.dbn import DBN, prev
from factorlab.zoo.parameters import Labels, Parameters, count, each, fitted, require, size


def _chain(
    dbn: DBN, p: Parameters, name: str, states: Labels, start: Any, transition: Any, *given: str
) -> int:
    """Add a Markov chain, whose tables depend on `given`, and return its number of states."""
    k, sizes = size(states, name), [dbn.variables[other].size for other in given]
    first = p.table(start, "start", *sizes, k)
    later = p.table(transition, "transition", *sizes, k, k)
    dbn.add(name, later, [*given, prev(name)], states, initial=first)
    return k


def hmm(
    states: Labels,
    dim: int | None = None,
    *,
    symbols: Labels | None = None,
    start: Any = None,
    transition: Any = None,
    emission: Any = None,
    seed: Seed = 0,
) -> DBN:
    """Return a hidden Markov model, with the nodes ``state`` and ``obs``.

    Parameters
    ----------
    states : int or list of labels
    dim : int, optional
        The length of a Gaussian observation; 1 if nothing else says what is observed.
    symbols : int or list of labels, optional
        The states of a discrete observation.
    start : array_like, shape (k,), optional
    transition : array_like, shape (k, k), optional
        One row for each previous state.
    emission : CPD or array_like of shape (k, symbols), optional
    seed : int or Generator
        For the parameters that are left out.

    Examples
    --------
    >>> list(hmm(3, dim=2).sample(5, seed=0))
    ['state', 'obs[0]', 'obs[1]']
    """
    dbn, p = DBN(), Parameters(seed)
    k = _chain(dbn, p, "state", states, start, transition)
    dbn.add("obs", p.emission(emission, (k,), dim, symbols), ["state"], symbols)
    return dbn


def gaussian_mixture_hmm(
    states: Labels,
    components: Labels,
    dim: int | None = None,
    *,
    start: Any = None,
    transition: Any = None,
    mixing: Any = None,
    emission: CPD | None = None,
    seed: Seed = 0,
) -> DBN:
    """Return an HMM that emits mixtures, with the nodes ``state``, ``component`` and ``obs``.

    Parameters
    ----------
    components : int or list of labels
    mixing : array_like, shape (k, components), optional
    emission : Gaussian, with a mean of shape (k, components, d), optional
    states, dim, start, transition, seed
        As for `hmm`.
    """
    dbn, p, m = DBN(), Parameters(seed), size(components, "components")
    k = _chain(dbn, p, "state", states, start, transition)
    dbn.add("component", p.table(mixing, "mixing", k, m), ["state"], components)
    dbn.add("obs", p.emission(emission, (k, m), dim, None), ["state", "component"])
    return dbn


def autoregressive_hmm(
    states: Labels,
    dim: int | None = None,
    *,
    symbols: Labels | None = None,
    start: Any = None,
    transition: Any = None,
    emission: Any = None,
    first_emission: Any = None,
    seed: Seed = 0,
) -> DBN:
    """Return an HMM in which ``obs`` depends on ``state`` and on the ``obs`` before it.

    Parameters
    ----------
    emission : Gaussian with weights (k, d, d), or array_like (k, symbols, symbols), optional
    first_emission : optional
        The emission of the first step, as for `hmm`.
    states, dim, symbols, start, transition, seed
        As for `hmm`.
    """
    dbn, p = DBN(), Parameters(seed)
    k = _chain(dbn, p, "state", states, start, transition)
    if dim is None and symbols is None and emission is not None:
        given = p.emission(emission, (), None, None)
        if isinstance(given, Tabular):
            symbols = given.table.shape[-1] if given.table.ndim else 1
        else:
            dim = given.dim
    first = p.emission(first_emission, (k,), dim, symbols)
    obs = first.child("obs", [dbn.variables["state"]], symbols)
    if emission is None and obs.dim:
        drawn = Gaussian.random(obs.dim, (k,), seed=p.rng)
        slopes = p.stable(None, "emission", drawn.cov.shape)
        emission = Gaussian(drawn.mean, drawn.cov, slopes).marked(unset=True)
    elif emission is None:
        emission = p.table(None, "emission", k, obs.size, obs.size)
    later = p.emission(emission, (), dim, symbols)
    dbn.add("obs", later, ["state", prev("obs")], symbols, initial=first)
    return dbn


def input_output_hmm(
    states: Labels,
    inputs: Labels,
    dim: int | None = None,
    *,
    symbols: Labels | None = None,
    start: Any = None,
    transition: Any = None,
    emission: Any = None,
    seed: Seed = 0,
) -> DBN:
    """Return an HMM whose parameters a discrete ``input`` chooses, with ``state`` and ``obs``.

    Parameters
    ----------
    inputs : int or list of labels
        The input's states.
    start, transition, emission : optional
        As for `hmm`, with a first axis for the input of the same step.
    states, dim, symbols, seed
        As for `hmm`.
    """
    dbn, p, m = DBN(), Parameters(seed), size(inputs, "inputs")
    dbn.add("input", Input(), states=inputs)
    k = _chain(dbn, p, "state", states, start, transition, "input")
    dbn.add("obs", p.emission(emission, (m, k), dim, symbols), ["input", "state"], symbols)
    return dbn


def factorial_hmm(
    chains: int,
    states: Labels,
    dim: int = 1,
    *,
    start: Any = None,
    transition: Any = None,
    effects: Any = None,
    cov: Any = None,
    seed: Seed = 0,
) -> DBN:
    """Return independent chains ``state0``, ``state1``, ... whose effects add up in ``obs``.

    Parameters
    ----------
    chains : int
    start : array_like, shape (chains, k), optional
    transition : array_like, shape (chains, k, k), optional
    effects : array_like, shape (chains, k, d), optional
        What each state of each chain adds to the Gaussian observation's mean.
    cov : array_like, shape (d, d), optional
    states, dim, seed
        As for `hmm`.
    """
    dbn, p = DBN(), Parameters(seed)
    n, k, d = count(chains, "chains"), size(states, "states"), count(dim, "dim")
    require((*[k] * n, d, d), f"the emission of {n} chains")
    starts, transitions = each(start, "start", n), each(transition, "transition", n)
    for i in range(n):
        _chain(dbn, p, f"state{i}", states, starts[i], transitions[i])
    mean = np.zeros(d)
    for effect in p.matrix(effects, "effects", (n, k, d)):
        mean = mean[..., None, :] + effect
    noise = np.broadcast_to(p.cov(cov, "cov", (d, d)), (*mean.shape, d))
    unset = ["mean"] * (effects is None) + ["cov"] * (cov is None)
    dbn.add("obs", Gaussian(mean, noise, tied=True).marked(unset), list(dbn.variables))
    return dbn


def coupled_hmm(
    chains: int,
    states: Labels,
    dim: int | None = None,
    *,
    symbols: Labels | None = None,
    start: Any = None,
    transition: Any = None,
    emission: Any = None,
    seed: Seed = 0,
) -> DBN:
    """Return HMMs in a row, with ``state0``, ``obs0``, ``state1``, ... Neighbours interact.

    Parameters
    ----------
    chains : int
    start, emission : list, optional
        For each chain, as for `hmm`.
    transition : list, optional
        For chain i, a table with an axis for the previous state of each of the chains i - 1, i
        and i + 1 that exist, and then one for its new state.
    states, dim, symbols, seed
        As for `hmm`.
    """
    dbn, p, n, k = DBN(), Parameters(seed), count(chains, "chains"), size(states, "states")
    starts, transitions = each(start, "start", n), each(transition, "transition", n)
    for i, emitted in enumerate(each(emission, "emission", n)):
        near = [prev(f"state{j}") for j in range(max(i - 1, 0), min(i + 2, n))]
        later = p.table(transitions[i], f"transition[{i}]", *[k] * len(near), k)
        dbn.add(f"state{i}", later, near, states, initial=p.table(starts[i], f"start[{i}]", k))
        dbn.add(f"obs{i}", p.emission(emitted, (k,), dim, symbols), [f"state{i}"], symbols)
    return dbn


def hierarchical_hmm(
    states: Labels,
    substates: Labels,
    dim: int | None = None,
    *,
    symbols: Labels | None = None,
    start: Any = None,
    transition: Any = None,
    substart: Any = None,
    subtransition: Any = None,
    end: Any = None,
    emission: Any = None,
    seed: Seed = 0,
) -> DBN:
    """Return an HMM of two levels, with the nodes ``state``, ``substate``, ``end`` and ``obs``.

    Each state runs its own chain of m substates. After a step in which ``end`` is 1, the state
    makes a transition and the new state's chain starts; otherwise the state stays.

    Parameters
    ----------
    substates : int or list of labels
    transition : array_like, shape (k, k), optional
    substart : array_like, shape (k, m), optional
    subtransition : array_like, shape (k, m, m), optional
    end : array_like, shape (k, m), optional
        The probability that the chain ends in each substate.
    emission : optional
        As for `hmm`, with first axes (k, m).
    states, dim, symbols, start, seed
        As for `hmm`.
    """
    dbn, p, k, m = DBN(), Parameters(seed), size(states, "states"), size(substates, "substates")
    moves = np.stack([np.eye(k), p.rows(transition, "transition", k, k)])
    first = p.table(start, "start", k)
    later = Tabular(moves).marked(unset=transition is None)
    dbn.add("state", later, [prev("end"), prev("state")], states, initial=first)
    entry = p.rows(substart, "substart", k, m)
    inner = np.broadcast_arrays(p.rows(subtransition, "subtransition", k, m, m), entry[:, None])
    parents = [prev("end"), "state", prev("substate")]
    later = Tabular(np.stack(inner)).marked(unset=substart is None and subtransition is None)
    first = Tabular(entry).marked(unset=substart is None)
    dbn.add("substate", later, parents, substates, initial=first)
    ends = p.rng.uniform(0, 0.5, (k, m)) if end is None else fitted(end, "end", (k, m))
    dbn.add(
        "end",
        Tabular(np.stack([1 - ends, ends], -1)).marked(unset=end is None),
        ["state", "substate"],
    )
    dbn.add("obs", p.emission(emission, (k, m), dim, symbols), ["state", "substate"], symbols)
    return dbn


def lds(state_dim: int, dim: int = 1, *, seed: Seed = 0, **parameters: Any) -> DBN:
    """Return a linear dynamical system, with the nodes ``state``, ``obs`` and perhaps ``input``.

    With u the input of the same step::

        state = transition @ previous + control @ u + transition_offset + N(0, transition_cov)
        obs = emission @ state + feedthrough @ u + emission_offset + N(0, emission_cov)

    Parameters
    ----------
    state_dim, dim : int
        The lengths n of the state and d of the observation.
    input_dim : int, default 0
        The length m of the input.
    transition, transition_cov : array_like, shape (n, n), optional
    emission, emission_cov : array_like, shapes (d, n) and (d, d), optional
    control : array_like, shape (n, m), optional
    feedthrough : array_like, shape (d, m), default zero
    transition_offset, emission_offset : array_like, shapes (n,) and (d,), default zero
    start_mean, start_cov : array_like, shapes (n,) and (n, n), default zero and the identity
        The first state's distribution.
    flat : bool, default False
        Give the first state a flat prior instead.
    seed : int or Generator
        For the parameters that are left out and have no default.
    """
    return _linear(DBN(), Parameters(seed), state_dim, dim, parameters)


def switching_lds(
    switches: Labels,
    state_dim: int,
    dim: int = 1,
    *,
    switch_start: Any = None,
    switch_transition: Any = None,
    seed: Seed = 0,
    **parameters: Any,
) -> DBN:
    """Return a linear dynamical system whose parameters the Markov chain ``switch`` chooses.

    Inference is exact only where the switch is observed.

    Parameters
    ----------
    switches : int or list of labels
    switch_start, switch_transition : array_like, shapes (k,) and (k, k), optional
    state_dim, dim, seed, **parameters
        As for `lds`. An array has a first axis of k, or is shared by all switches.
    """
    dbn, p = DBN(), Parameters(seed)
    _chain(dbn, p, "switch", switches, switch_start, switch_transition)
    return _linear(dbn, p, state_dim, dim, parameters)


_LINEAR = (
    *("input_dim", "transition", "transition_cov", "transition_offset", "control"),
    *("emission", "emission_cov", "emission_offset", "feedthrough"),
    *("start_mean", "start_cov", "flat"),
)


def _linear(dbn: DBN, p: Parameters, state_dim: int, dim: int, given: dict[str, Any]) -> DBN:
    """Add a linear system, with one set of parameters for each state of the nodes so far."""
    if unknown := [name for name in given if name not in _LINEAR]:
        raise ModelError(f"{unknown[0]!r} is no parameter; there are {', '.join(_LINEAR)}")
    switch, sizes = list(dbn.variables), [v.size for v in dbn.variables.values()]
    n, d = count(state_dim, "state_dim"), count(dim, "dim")
    m = count(given.get("input_dim", 0), "input_dim", 0)

    def get(make: Any, name: str, *shape: int, default: Any = None) -> Array:
        value = default if given.get(name) is None else given[name]
        return np.asarray(make(value, name, (*sizes, *shape), len(sizes)))

    def linear(name: str, rows: int, *weights: Array) -> Gaussian:
        offset = get(fitted, f"{name}_offset", rows, default=np.zeros(rows))
        cpd = Gaussian(offset, get(p.cov, f"{name}_cov", rows, rows), np.concatenate(weights, -1))
        sources = {"cov": [f"{name}_cov"], "mean": [name, f"{name}_offset"]}
        sources["weights"] = [name, "control" if name == "transition" else "feedthrough"]
        return cpd.marked(
            k for k, names in sources.items() if all(given.get(x) is None for x in names)
        )

    moving = [name for name in ("control", "feedthrough") if given.get(name) is not None]
    if moving and not m:
        raise ModelError(f"{moving[0]} needs an input: give input_dim")
    inputs, flat = ["input"] if m else [], given.get("flat")
    if flat and (given.get("start_mean") is not None or given.get("start_cov") is not None):
        raise ModelError("a flat prior has no start_mean and no start_cov")
    if m:
        dbn.add("input", Input(dim=m))
    dynamics = get(p.stable, "transition", n, n), get(p.matrix, "control", n, m)
    mean = get(fitted, "start_mean", n, default=np.zeros(n))
    first = Flat(n) if flat else Gaussian(mean, get(fitted, "start_cov", n, n, default=np.eye(n)))
    dbn.add(
        "state",
        linear("transition", n, *dynamics),
        [*switch, prev("state"), *inputs],
        initial=first,
        initial_parents=[] if flat else switch,
    )
    direct = get(fitted, "feedthrough", d, m, default=np.zeros((d, m)))
    sensor = linear("emission", d, get(p.matrix, "emission", d, n), direct)
    dbn.add("obs", sensor, [*switch, "state", *inputs])
    return dbn
