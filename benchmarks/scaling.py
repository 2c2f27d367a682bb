"""How time and memory grow with the size of a model, and how long a new process takes."""

import os
import subprocess
import sys
import tempfile

import numpy as np

import factorlab as fl
from benchmarks import networks
from benchmarks.harness import Table, peak_bytes, seconds


def _tree(n, parent):
    rng, net = np.random.default_rng(0), fl.BayesNet()
    net.add("X0", fl.Tabular([0.5, 0.5]))
    for i, table in enumerate(rng.dirichlet([1, 1], (n, 2)), 1):
        net.add(f"X{i}", fl.Tabular(table), [f"X{parent(i)}"])
    return net, {f"X{i}": int(rng.integers(2)) for i in range(2, n + 1, 2)}


def grow(title, models):
    """Measure each model at a size and ten times it; ``build(size)`` makes it and evidence."""
    table = Table(title, "Model", "Size", "New engine, ms", "Warm, ms", "Peak, MB")
    for name, (size, build) in models.items():
        rows = []
        for n in (size, 10 * size):
            net, evidence = build(n)
            engine = fl.JunctionTree(net)

            def cold(_=None, net=net, evidence=evidence):
                return fl.infer(net, evidence).marginals()

            warm = seconds(
                lambda e, engine=engine: engine.infer(e).marginals(), [evidence], 2, True
            )
            rows.append([1e3 * seconds(cold, budget=4), 1e3 * warm, peak_bytes(cold) / 1e6])
            table.row(name, n, *rows[-1])
        table.row(name, "growth", *np.divide(rows[1], rows[0]))


def growth(_):
    chain, hub = lambda n: _tree(n, lambda i: i - 1), lambda n: _tree(n, lambda i: 0)
    title = "All marginals with every second variable observed"
    grow(title, {"chain": (10_000, chain), "hub": (1_000, hub)})


def startup(_):
    def process(code, **environment):
        command = [sys.executable, "-c", code]
        return lambda _: subprocess.run(command, check=True, env=os.environ | environment)

    def query(name, executor):
        return (
            f"import sys, factorlab as fl; net = fl.load({networks.path(name)!r}); "
            f"fl.JunctionTree(net, executor={executor!r}).infer().marginals(); "
        )

    table = Table("A new process", "Job", "Seconds", "Against importing NumPy")
    base = seconds(process("import numpy"), budget=2, warm=True)
    table.row("import numpy", base, 1.0)
    code = query("alarm", "auto") + "assert 'numba' not in sys.modules"
    if not os.path.exists(fl.__cached__):  # an editable install that may not write bytecode
        took = seconds(process(code), budget=2, warm=True)
        table.row("Import without bytecode, load alarm, all marginals", took, took / base)
    with tempfile.TemporaryDirectory() as cache:
        usual = process(code, PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=cache)
        took = seconds(usual, budget=2, warm=True)
        table.row("Import, load alarm, all marginals", took, took / base)
        compiled = process(query("munin", "compiled"), NUMBA_CACHE_DIR=cache)
        for what in ("compiling for the first time", "from the cache"):
            took = seconds(compiled)
            table.row(f"The same for munin, {what}", took, took / base)


JOBS = [growth, startup]
