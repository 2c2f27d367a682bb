"""Random dynamic networks, and their answers from a junction tree on the unrolled network."""

import numpy as np
from hypothesis import strategies as st

import factorlab as fl

KINDS = ["discrete", "gaussian", "hybrid", "switched"]
INPUTS = {"S", "U"}


def base(name):
    return name.split("[")[0]


def random_table(rng, shape, extreme):
    table = rng.dirichlet(np.ones(shape[-1]), shape[:-1])
    if extreme:
        kept = np.arange(shape[-1]) == rng.integers(shape[-1], size=(*shape[:-1], 1))
        table *= np.where(kept, 1, rng.choice([1, 1, 0, 1e-120, 1e-250], shape))
    return fl.Tabular(table / table.sum(-1, keepdims=True))


def random_gaussian(rng, sizes, d, inputs, singular):
    """Parameters are small multiples of 1/4, so that a singular covariance is exactly so."""
    root = rng.integers(-4, 5, (*sizes, d, d)) / 4
    if singular:
        root *= rng.random((*sizes, 1, d)) < 0.5
    cov = root @ root.mT + (not singular) * np.eye(d) / 4
    weights = rng.integers(-3, 4, (*sizes, d, inputs)) / 4
    return fl.Gaussian(rng.integers(-8, 9, (*sizes, d)) / 4, cov, weights)


class Problem:
    """A random DBN. D is discrete, X and Y continuous, and S and U are inputs.

    X may have a hidden past, so its discrete parents are always observed. In a hybrid model, Y has
    hidden discrete parents, and is a parent itself only if it is always observed.
    """

    def __init__(self, seed, kind, harsh):
        self.rng = rng = np.random.default_rng(seed)
        self.seed, self.kind, self.harsh = seed, kind, harsh
        self.sizes = {"S": 2} if rng.random() < 0.3 else {}
        self.dims = {"U": 1} if kind != "discrete" and rng.random() < 0.3 else {}
        most = {"discrete": 4, "gaussian": 0, "hybrid": 2, "switched": 1}[kind]
        for i in range(rng.integers(1, most + 1) if most else 0):
            self.sizes[f"D{i}"] = int(rng.choice([1, 2, 2, 2, 3, 3]))
        for i in range(0 if kind == "discrete" else rng.integers(1, 4)):
            self.dims[f"{'Y' if kind == 'hybrid' else 'X'}{i}"] = int(rng.choice([1, 1, 2, 3]))
        self.always = {n for n in self.sizes if kind == "switched"} | INPUTS
        self.always |= {"Y0"} if rng.random() < 0.5 else set()
        self.dbn = fl.DBN()
        for name in [*self.sizes, *self.dims]:
            self.add(name)

    def add(self, name):
        rng, dbn = self.rng, self.dbn
        if name in INPUTS:
            dbn.add(name, fl.Input(self.dims.get(name)), states=self.sizes.get(name))
            return
        allowed = [*self.sizes]
        if name in self.dims:
            allowed += [n for n in self.dims if n[0] == "X" or n in self.always]
        same = [n for n in allowed if n in dbn.variables]
        parents = [n for n in same if rng.random() < 0.6]
        parents += [fl.prev(n) for n in allowed if rng.random() < (0.7 if n == name else 0.25)]
        parents = [str(n) for n in rng.permutation(parents)]
        first = [n for n in same if rng.random() < 0.6]
        labels = list("cab"[: self.sizes[name]]) if name == "D1" else None
        differs = any(n != base(n) for n in parents) or rng.random() < 0.2
        options = {"initial": self.cpd(name, first), "initial_parents": first} if differs else {}
        dbn.add(name, self.cpd(name, parents), parents, labels, **options)

    def cpd(self, name, parents):
        sizes = [self.sizes[base(p)] for p in parents if base(p) in self.sizes]
        if name in self.sizes:
            return random_table(self.rng, (*sizes, self.sizes[name]), self.harsh)
        singular = self.harsh and name[0] == "X" and self.rng.random() < 0.5
        inputs = sum(self.dims.get(base(p), 0) for p in parents)
        return random_gaussian(self.rng, sizes, self.dims[name], inputs, singular)

    def data(self, steps):
        """Draw a sequence with gaps. A harsh one has outliers, and may be impossible."""
        rng, data = self.rng, {}
        inputs = {"S": rng.integers(2, size=steps), "U": rng.integers(-4, 5, steps) / 2}
        inputs = {name: x for name, x in inputs.items() if name in self.dbn.variables}
        drawn = self.dbn.sample(steps, inputs or None, rng)
        for name, variable in self.dbn.variables.items():
            share = 0 if name in self.always else rng.choice([0, 0.3, 0.3, 1, 1])
            if variable.discrete:
                labels = drawn[name].tolist()
                if self.harsh and rng.random() < 0.3:
                    labels = [variable.states[i] for i in rng.integers(variable.size, size=steps)]
                column = [None if rng.random() < share else label for label in labels]
            else:
                column = drawn[list(variable.columns)].to_numpy(float, copy=True)
                column *= 40 if self.harsh and name[0] == "Y" and rng.random() < 0.3 else 1
                column[rng.random(column.shape) < share] = np.nan
            if share < 1 or not data or rng.random() < 0.3:
                data[name] = column
        return data

    def soft(self, steps):
        names = [n for n in self.sizes if n not in self.always and self.rng.random() < 0.25]
        scales = [1, 1, 0, 1e-200, 1e200] if self.harsh else [1]
        shapes = {name: (steps, self.sizes[name]) for name in names}
        return {n: self.rng.random(s) * self.rng.choice(scales, s) for n, s in shapes.items()}

    def __repr__(self):
        return f"Problem({self.seed}, {self.kind!r}, {self.harsh})"


def problems(kinds=KINDS, harsh=True):
    flags = st.booleans() if harsh else st.just(False)
    return st.builds(Problem, st.integers(0, 10**9), st.sampled_from(kinds), flags)


def head(data, steps):
    return {name: column[:steps] for name, column in data.items()}


def by_node(data):
    """Turn columns over time into evidence on the unrolled network."""
    return {
        f"{name}@{t}": value
        for name, column in data.items()
        for t, value in enumerate(column)
        if value is not None
    }


def missed(dbn, data, steps):
    """Name the variables that some step misses."""

    def gap(value):
        return value is None or (not isinstance(value, str) and np.isnan(value).any())

    return [n for n in dbn.variables if any(map(gap, data.get(n, [None] * steps)))]


def infer(dbn, steps, data, soft=None):
    return fl.JunctionTree(dbn.unroll(steps)).infer(by_node(data), by_node(soft or {}))


def nodes(names, t):
    return [f"{base(name)}@{t - (name != base(name))}" for name in names]
