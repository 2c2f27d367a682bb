"""Bootstrap confidence in arcs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from factorlab.aliases import Seed
from factorlab.errors import ModelError
from factorlab.learning.structure.dataset import count_rows, read, read_interventions, to_frame
from factorlab.learning.structure.equivalence import Pdag
from factorlab.learning.structure.graphs import Graph, as_graph, from_networkx
from factorlab.learning.structure.local import hill_climb
from factorlab.learning.structure.posterior import arc_frame
from factorlab.learning.structure.rules import check_search, reusable
from factorlab.models.evidence import check_count
from factorlab.parallel import spread
from factorlab.progress import progress

_DIRECTING = ("interventions", "required", "forbidden", "tiers", "order", "cpds", "target", "root")


def bootstrap(
    data: Any,
    search: Callable[..., Graph] = hill_climb,
    replicates: int = 100,
    *,
    seed: Seed = None,
    client: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Return how often a search finds each arc in resampled rows.

    An undirected edge counts half each way. So does an arc of a DAG that an equivalent one
    reverses, unless options such as `interventions`, `tiers` or `order` bear on directions.

    Parameters
    ----------
    data : DataFrame or mapping of columns
    search : function
        Such as `hill_climb`, `ges` or `pc`. It is called as ``search(frame, **options)``.
    replicates : int
    seed : int or Generator, optional
    client : dask.distributed.Client, optional
        Runs the replicates.

    Returns
    -------
    DataFrame
        From the parent in the index to the child in the columns.
    """
    check_search(search)
    check_count(replicates, "replicates", 1)
    options = reusable(options)
    directed = any(options.get(key) is not None for key in _DIRECTING)
    columns = read(data, None, options.pop("states", None), options.get("continuous", False))
    names, rows = [variable.name for variable in columns], count_rows(columns)
    forced = read_interventions(options.pop("interventions", None), data, rows)

    def replicate(rng: np.random.Generator) -> list[tuple[list[int], float]]:
        drawn = rng.integers(rows, size=rows)
        frame = to_frame({variable: cells[drawn] for variable, cells in columns.items()})
        extra = {"interventions": {name: x[drawn] for name, x in forced.items()}} if forced else {}
        graph = as_graph(search(frame, **options, **extra))
        if graph.graph.get("kind") == "pag":
            raise ModelError("bootstrap needs a search that returns a DAG or a CPDAG, not a PAG")
        arcs = from_networkx(graph, names)
        pdag = Pdag(arcs) if directed or "kind" in graph.graph else Pdag.of(arcs)
        return [(pdag.parents, 1 / replicates), (pdag.undirected, 0.5 / replicates)]

    rngs = progress(np.random.default_rng(seed).spawn(replicates), "bootstrap", replicates)
    return arc_frame((item for pair in spread(replicate, rngs, client) for item in pair), names)
