"""Run independent jobs here, or on a Dask cluster."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from factorlab.errors import ModelError

Item = TypeVar("Item")
Result = TypeVar("Result")


def spread(
    function: Callable[[Item], Result], items: Iterable[Item], client: Any = None
) -> list[Result]:
    """Apply `function` to each item, and return the results in order.

    Parameters
    ----------
    function : callable
        May be a closure. It travels once, so large shared data belongs in it. It may be called
        from several threads, and again if a worker dies, so it should change nothing.
    items : iterable
        For results that do not depend on the cluster, give each job its own seed here.
    client : dask.distributed.Client, optional
        Without one, this is a plain loop.

    Examples
    --------
    >>> spread(abs, [-1, 2, -3])
    [1, 2, 3]
    """
    if client is None:
        return [function(item) for item in items]
    shared = send(client, function)
    return gather(client, [client.submit(_call, shared, send(client, item)) for item in items])


def send(client: Any, value: Any) -> Any:
    """Return a future of `value`. Unlike scattered data, it outlives the workers that hold it."""
    check_client(client)
    import dask

    # Dask would search a bare container for tasks and keys.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        return client.submit(functools.partial(_same, value), pure=False)


def gather(client: Any, futures: list[Any]) -> list[Any]:
    """Wait for the results of `futures`. After an error or an interrupt, the rest are dropped."""
    try:
        return list(client.gather(futures))
    finally:
        for future in futures:
            future.release()


def check_client(client: Any) -> None:
    """Refuse what is not a Dask client."""
    if not all(hasattr(client, method) for method in ("submit", "gather", "scheduler_info")):
        raise ModelError(f"client must be a dask.distributed.Client, not {type(client).__name__}")


def _same(value: Any) -> Any:
    return value


def _call(function: Callable[[Any], Any], item: Any) -> Any:
    return function(item)
