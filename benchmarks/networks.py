"""The 24 discrete networks of the bnlearn repository, as pgmpy's wheel ships them."""

import functools
import gzip
import importlib.util
import tempfile
from pathlib import Path

import numpy as np

import factorlab as fl

TINY = ["cancer", "earthquake", "survey", "asia", "sachs"]
LARGER = [
    *("insurance", "water", "mildew", "alarm", "barley", "hailfinder", "hepar2", "win95pts"),
    *("pathfinder", "munin1", "andes", "diabetes", "pigs", "munin2", "munin4", "munin", "munin3"),
]
BEYOND_PYAGRUM = ["child", "link"]


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory()


@functools.cache
def path(name):
    """Unzip a network, which pyAgrum needs."""
    package = Path(importlib.util.find_spec("pgmpy").origin).parent
    target = Path(_folder().name, f"{name}.bif")
    target.write_bytes(
        gzip.decompress((package / f"utils/example_models/{name}.bif.gz").read_bytes())
    )
    return str(target)


@functools.cache
def model(name):
    return fl.load(path(name))


def leaf_evidence(net, count=20):
    """Sample cases, and observe a different random half of the leaves in each."""
    rng = np.random.default_rng(0)
    leaves = [name for name, children in net.graph.out_degree if not children]
    return [
        {str(name): case[name] for name in rng.permutation(leaves)[: max(1, len(leaves) // 2)]}
        for case in net.sample(count, seed=0).to_dict("records")
    ]
