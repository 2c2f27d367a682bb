"""JAX against dynamax, and PyTorch against opt_einsum."""

import itertools

import numpy as np

import factorlab as fl
from benchmarks.harness import Table, agree, seconds, summarise

SYMBOLS = 32


def _ours(start, transition, emission, y):
    dbn = fl.DBN()
    dbn.add("H", fl.Tabular(transition), [fl.prev("H")], initial=fl.Tabular(start))
    if emission is None:
        return fl.ForwardBackward(dbn).smooth({}, log_soft={"H": y}).log_evidence
    dbn.add("Y", fl.Tabular(emission), ["H"])
    return fl.ForwardBackward(dbn).smooth({"Y": y}).log_evidence


def _dynamax(start, transition, emission, y):
    import jax.numpy as jnp
    from dynamax.hidden_markov_model import hmm_filter

    logs = y if emission is None else jnp.log(emission.T)[y]
    return hmm_filter(start, transition, logs).marginal_loglik


def _hmm(k, shape, kind):
    """Return the arguments of a likelihood, and the places of those to differentiate by."""
    rng = np.random.default_rng(k)
    start, transition = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k), k)
    if kind == "symbols":
        emission = rng.dirichlet(np.ones(SYMBOLS), k)
        return (start, transition, emission, rng.integers(SYMBOLS, size=shape)), (0, 1, 2)
    logs = 3 * rng.normal(size=(*shape, k))
    if kind == "left-to-right":
        start, transition = np.eye(k)[0], 0.9 * np.eye(k) + 0.1 * np.eye(k, k=1)
        transition[-1, -1] = 1
        logs = logs / 3 + 2 * np.eye(k)[np.arange(shape[-1]) * k // shape[-1]]
    return (start, transition, None, logs), (0, 1, 3)


HMMS = [
    *((k, (steps,), "logs") for k, steps in ((4, 20_000), (16, 10_000), (64, 2000), (256, 500))),
    (8, (10_000,), "symbols"),
    (16, (64, 200), "logs"),
    (16, (2000,), "left-to-right"),
]


def jax_hmm(_):
    import jax

    columns = "factorlab", "dynamax", "Ratio"
    table = Table(
        "A jitted HMM in float32, in ms",
        *("States", "Steps", "Input", "Likelihood: factorlab", *columns[1:]),
        *("With its gradient: factorlab", *columns[1:]),
    )
    ratios = [], []

    def timed(function, arguments):
        jitted = jax.jit(function)
        found = jax.tree.leaves(jitted(*arguments))
        return 1e3 * seconds(
            lambda _: jax.block_until_ready(jitted(*arguments)), budget=0.15
        ), found

    def summed(one):
        return lambda *arguments: jax.vmap(one, (None, None, None, 0))(*arguments).sum()

    with jax.enable_x64(False):
        for k, shape, kind in HMMS:
            arguments, varied = _hmm(k, shape, kind)
            arguments, cells = jax.device_put(arguments), []
            values = [summed(f) if len(shape) > 1 else f for f in (_ours, _dynamax)]
            gradients = [jax.value_and_grad(f, varied) for f in values]
            for pair, found in zip((values, gradients), ratios, strict=True):
                (ours, a), (theirs, b) = (timed(f, arguments) for f in pair)
                for x, y in ((a[0], b[0]), (a[-1], b[-1])):
                    agree("dynamax", float(abs(x - y).max() / abs(y).max()), 1e-3)
                found.append(theirs / ours)
                cells += [ours, theirs, found[-1]]
            table.row(k, " x ".join(f"{n:,}" for n in shape), kind, *cells)
    summarise("Likelihood", ratios[0])
    summarise("With its gradient", ratios[1])


def grid(side, states, seed=0):
    """Return the tables of a square lattice, as in the UAI competition's grids."""
    rng, cells = np.random.default_rng(seed), list(itertools.product(range(side), repeat=2))
    nodes = {(i, j): fl.Variable(f"X{i}_{j}", states) for i, j in cells}
    pairs = [(at, to) for at in cells for to in ((at[0] + 1, at[1]), (at[0], at[1] + 1))]
    return [
        fl.Factor([nodes[a], nodes[b]], rng.lognormal(0, 0.5, (states, states)) / states**0.5)
        for a, b in pairs
        if b in nodes
    ]


def torch_contraction(_):
    """Runs on a GPU if there is one."""
    import opt_einsum
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    table = Table(
        f"The total of a grid with PyTorch on {device}, planned beforehand, in ms",
        *("Side", "States", "Rows", "factorlab", "opt_einsum", "Ratio"),
        *("opt_einsum on our plan", "Ratio"),
    )
    for side, states, rows in ((16, 2, 1), (7, 8, 1), (5, 3, 10_000)):
        factors = grid(side, states)
        equation, path = fl.plan(factors).to_einsum()
        tensors = [torch.tensor(f.values, device=device) for f in factors]
        if rows > 1:  # every fifth table differs between rows
            terms = equation.split("->")[0].split(",")
            for i in range(0, len(terms), 5):
                terms[i] = "..." + terms[i]
                tensors[i] = 0.5 + torch.rand(rows, states, states).to(tensors[i])
            equation = ",".join(terms) + "->..."
        moved = [
            fl.Factor(f.variables, x, batched=True) for f, x in zip(factors, tensors, strict=True)
        ]
        calls = [lambda _, moved=moved: fl.contract(moved).values.cpu()]
        for optimize in ("auto", path):
            shapes = [x.shape for x in tensors]
            peer = opt_einsum.contract_expression(equation, *shapes, optimize=optimize)
            calls.append(lambda _, peer=peer, tensors=tensors: peer(*tensors).cpu())
        for call in calls[1:]:
            agree("opt_einsum", float((calls[0](None) / call(None) - 1).abs().max()), 1e-9)
        ours, own, shared = (1e3 * seconds(call) for call in calls)
        table.row(side, states, rows, ours, own, own / ours, shared, shared / ours)


JOBS = [jax_hmm, torch_contraction]
