"""Run independent jobs here, or on a Dask cluster."""

import contextvars
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from factorlab import jit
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


def is_dask(data: Any) -> bool:
    """Say whether `data` is a Dask DataFrame or bag."""
    return hasattr(type(data), "to_delayed") and hasattr(type(data), "map_partitions")


def capacity(client: Any) -> tuple[int, float | None]:
    """Count the cluster's threads, and the bytes that any one of them may use, if that is known."""
    check_client(client)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    shares = [w["memory_limit"] / w["nthreads"] / 2 for w in workers if w["memory_limit"]]
    return sum(w["nthreads"] for w in workers) or 1, min(shares, default=None)


class Partitions:
    """Parts of some data that stay on the workers. What a dead worker held is made again.

    Parameters
    ----------
    client : dask.distributed.Client
    parts : Dask DataFrame or bag, or a list of local objects
    encode : callable
        Turns a part and its number into what is kept.
    """

    def __init__(self, client: Any, parts: Any, encode: Callable[[Any, int], Any]) -> None:
        self._client, shared = client, send(client, encode)
        if is_dask(parts):
            raw = client.compute(parts.to_delayed())
        else:
            raw = [send(client, part) for part in parts]
        self._futures = [client.submit(_keep, shared, part, i) for i, part in enumerate(raw)]

    def __len__(self) -> int:
        return len(self._futures)

    def fetch(self, number: int) -> Any:
        """Bring one part here."""
        return self._futures[number].result().value

    def map(self, function: Callable[[Any, Any], Result], items: Sequence[Any]) -> list[Result]:
        """Return ``function(part, item)`` for each part, in order."""
        client, tasks = self._client, {}
        for worker, queues in self._queues().items():
            # A thread's tasks wait for each other, or Dask would move data to idle workers.
            place = {"workers": worker and [worker], "allow_other_workers": bool(worker)}
            shared = send(client, function, **place)
            for queue in queues:
                last = None
                for i in queue:
                    arguments = last, shared, self._futures[i], _Parcel(items[i])
                    tasks[i] = last = client.submit(_after, *arguments, pure=False, **place)
        return gather(client, [tasks[i] for i in range(len(tasks))])

    def _queues(self) -> dict[str | None, list[list[int]]]:
        """Give each worker an even share of the parts, of its own if it can; a list a thread."""
        from distributed import wait

        with self._client.as_current():
            wait(self._futures)
        threads, holders = self._client.nthreads(), self._client.who_has(self._futures)
        if not threads:
            return {None: [[i] for i in range(len(self))]}
        shares: dict[str, list[int]] = {worker: [] for worker in sorted(threads)}
        most, spare = -(-len(self) // sum(threads.values())), list[int]()

        def load(worker: str) -> int:
            return len(shares[worker]) // int(threads[worker])

        for i, future in enumerate(self._futures):
            near = [
                w for w in sorted(holders.get(future.key, ())) if w in shares and load(w) < most
            ]
            (shares[min(near, key=load)] if near else spare).append(i)
        for i in spare:
            shares[min(shares, key=load)].append(i)
        return {
            w: [own[t :: threads[w]] for t in range(threads[w])] for w, own in shares.items() if own
        }


def send(client: Any, value: Any, **place: Any) -> Any:
    """Return a future of `value`. Unlike scattered data, it outlives the workers that hold it."""
    check_client(client)
    import dask

    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        return client.submit(_same, _Parcel(value), pure=False, **place)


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


class _Parcel:
    """A value that travels as one pickle.

    Dask would search a bare container for tasks, and rebuild its arrays inside a network buffer,
    read-only or off their alignment. Numba compiles again for each such kind of array. A
    parcel is passed on as it arrived, without the compiled code that its value has since cached.
    """

    def __init__(self, value: Any, payload: bytes | None = None) -> None:
        self.value, self._payload = value, payload

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # type: ignore[import-untyped]

        return _unpickled, (self._payload or cloudpickle.dumps(self.value, protocol=4),)

    def __sizeof__(self) -> int:
        from dask.sizeof import sizeof

        return int(sizeof(self.value))


def _unpickled(payload: bytes) -> _Parcel:
    return _Parcel(pickle.loads(payload), payload)


def _same(value: Any) -> Any:
    return value


def _call(*parcels: Any) -> Any:
    function, *arguments = [x.value if isinstance(x, _Parcel) else x for x in parcels]
    context = contextvars.copy_context()
    context.run(jit.one_thread.set, True)  # the cluster has the other cores
    return context.run(function, *arguments)


def _keep(*parcels: Any) -> _Parcel:
    return _Parcel(_call(*parcels))


def _after(_: Any, *parcels: Any) -> Any:
    return _call(*parcels)
