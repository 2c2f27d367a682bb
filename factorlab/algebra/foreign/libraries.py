"""What the array API standard leaves out: gradients, loops, and branches on traced values."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from factorlab.aliases import Array
from factorlab.errors import ModelError

try:
    import array_api_compat as compat
except ImportError as error:
    raise ImportError(
        "JAX and PyTorch arrays need array-api-compat; install the extra jax or torch"
    ) from error

Step = Callable[[Any, list[Any]], Any]


class Library:
    """NumPy, which prepares constants. Tables here are the classes in `cells`."""

    name, xp = "NumPy", np
    #: Whether `fold` and `scan` are one operation each, and not loops in Python.
    has_loops = False
    _untraceable: tuple[type[Exception], ...] = ()
    #: Whether all flags are true, over the mapped axes of vmap too, so that one branch serves all.
    _everywhere: Callable[[Any], Any] = staticmethod(np.all)

    def detach(self, array: Any) -> Any:
        """Return the same numbers, with no gradient."""
        return array

    def may_differentiate(self, array: Any) -> bool:
        """Say whether a gradient may be asked for by these numbers."""
        return False

    def leaves_to_numpy(self, array: Any) -> bool:
        """Say whether NumPy had better work on a copy, which then loses nothing."""
        return False

    def copy(self, array: Any) -> Any:
        """Return an array that later writes to `array` do not reach."""
        return array

    def convert(self, array: Any, like: Any, dtype: Any = None) -> Any:
        """Put numbers on the device of `like`."""
        return self.xp.asarray(array, dtype=dtype)

    def read(self, array: Any) -> Array | None:
        """Return the numbers as a NumPy array, or None if they are being traced."""
        try:
            return self._read(self.detach(array))
        except self._untraceable:
            return None

    def _read(self, array: Any) -> Array:
        return np.asarray(array)

    def holds(self, flags: Any) -> bool | None:
        """Say whether all flags are true, or return None if they are being traced."""
        try:
            return bool(self.xp.all(flags))
        except self._untraceable:
            return None

    def require(self, flags: Any, array: Any, refuse: Callable[[], object]) -> Any:
        """Return `array` if all flags are true, and else call `refuse`, which raises.

        Traced code cannot raise, so it gets NaN where a flag is false.
        """
        if (held := self.holds(flags)) is False:
            refuse()
        return array if held else self.xp.where(flags, array, np.nan)

    def either(self, flags: Any, quick: Any, careful: Callable[[], Any]) -> Any:
        """Return `quick` if all flags are true, and otherwise ``careful()``."""
        return quick if self.holds(self._everywhere(flags)) else careful()

    def matmul(self, a: Any, b: Any) -> Any:
        """Multiply stacks of matrices, with two leading axes, in full precision."""
        return self.einsum("rbik,rbkj->rbij", a, b)

    def einsum(self, equation: str, a: Any, b: Any) -> Any:
        """Contract two arrays in full precision."""
        return self.xp.einsum(equation, a, b)

    def compiled(self, function: Callable[..., Any], *static: int) -> Callable[..., Any]:
        """Compile a function once for each value of its `static` arguments, if that is possible."""
        return function

    def forgetful(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Make a function run again for its gradient, instead of storing what it computes."""
        return function

    def fold(self, step: Step, carry: Any, tables: Sequence[Any]) -> Any:
        """Repeat ``carry = step(carry, rows)`` for the rows of `tables`."""
        for rows in zip(*[table.unstack() for table in tables], strict=True):
            carry = step(carry, list(rows))
        return carry

    def scan(self, step: Step, carry: Any, tables: Sequence[Any]) -> Any:
        """Like `fold`, but return every result, along a new first axis."""
        results = [
            carry := step(carry, list(rows))
            for rows in zip(*[table.unstack() for table in tables], strict=True)
        ]
        return carry.map(lambda *parts: self.xp.stack(parts[1:]), *results)

    def register(self, kind: type) -> None:
        """Let transformed functions take and return a class."""


class _Torch(Library):
    name = "PyTorch"
    _untraceable = (RuntimeError,)

    def __init__(self) -> None:
        self.xp = importlib.import_module("array_api_compat.torch")
        self.torch: Any = importlib.import_module("torch")

        def everywhere(flags: Any) -> Any:
            return rule.apply(flags)

        methods: dict[str, Any] = {
            "forward": lambda flags: flags.all(),
            "setup_context": lambda *_: None,
            "vmap": lambda _, __, flags: (everywhere(flags), None),
        }
        statics = {name: staticmethod(method) for name, method in methods.items()}
        rule: Any = type("Everywhere", (self.torch.autograd.Function,), statics)
        self._everywhere = everywhere

    def detach(self, array: Any) -> Any:
        return array.detach()

    def may_differentiate(self, array: Any) -> bool:
        return bool(array.requires_grad or self.torch._C._are_functorch_transforms_active())

    def copy(self, array: Any) -> Any:
        return array.clone()

    def convert(self, array: Any, like: Any, dtype: Any = None) -> Any:
        if compat.is_torch_array(array):
            return array.to(like.device, dtype)
        return self.xp.asarray(np.array(array), dtype=dtype, device=like.device)

    def _read(self, array: Any) -> Array:
        return np.asarray(array.cpu().numpy())

    def forgetful(self, function: Callable[..., Any]) -> Callable[..., Any]:
        from torch.utils.checkpoint import checkpoint

        if self.torch._C._are_functorch_transforms_active():  # those refuse checkpoints
            return function
        return functools.partial(checkpoint, function, use_reentrant=False)


class _Jax(Library):
    name, has_loops = "JAX", True

    def __init__(self) -> None:
        self.jax: Any = importlib.import_module("jax")
        self.xp, errors = self.jax.numpy, self.jax.errors
        self._untraceable = errors.ConcretizationTypeError, errors.TracerArrayConversionError
        self._registered: set[type] = set()
        self._compiled: dict[Any, Callable[..., Any]] = {}

        self._everywhere = rule = self.jax.custom_batching.custom_vmap(lambda flags: flags.all())
        rule.def_vmap(lambda _, __, flags: (rule(flags), False))

    def detach(self, array: Any) -> Any:
        return self.jax.lax.stop_gradient(array) if self.may_differentiate(array) else array

    def may_differentiate(self, array: Any) -> bool:
        return isinstance(array, self.jax.core.Tracer)

    def leaves_to_numpy(self, array: Any) -> bool:  # outside jit, each operation is compiled
        return not self.may_differentiate(array) and all(
            device.platform == "cpu" for device in array.devices()
        )

    def either(self, flags: Any, quick: Any, careful: Callable[[], Any]) -> Any:
        if (held := self.holds(flags)) is None:
            return self.jax.lax.cond(
                self._everywhere(self.xp.all(flags)), lambda: quick, self.forgetful(careful)
            )
        return quick if held else careful()

    def matmul(self, a: Any, b: Any) -> Any:
        return self.xp.matmul(a, b, precision="highest")

    def einsum(self, equation: str, a: Any, b: Any) -> Any:
        return self.xp.einsum(equation, a, b, precision="highest")

    def compiled(self, function: Callable[..., Any], *static: int) -> Callable[..., Any]:
        if function not in self._compiled:
            self._compiled[function] = self.jax.jit(function, static_argnums=static)
        return self._compiled[function]

    def forgetful(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.jax.checkpoint(function, prevent_cse=False)  # type: ignore[no-any-return]

    def fold(self, step: Step, carry: Any, tables: Sequence[Any]) -> Any:
        return self.jax.lax.scan(lambda *x: (step(*x), None), carry, list(tables))[0]

    def scan(self, step: Step, carry: Any, tables: Sequence[Any]) -> Any:
        return self.jax.lax.scan(lambda *x: (step(*x),) * 2, carry, list(tables))[1]

    def register(self, kind: type) -> None:
        if kind not in self._registered:
            self._registered.add(kind)
            self.jax.tree_util.register_pytree_node_class(kind)


@functools.cache
def _library(kind: type[Library]) -> Library:
    return kind()


def library_of(array: Any) -> Library:
    """Return the library of an array."""
    if isinstance(array, np.ndarray | np.generic):
        return _library(Library)
    return _library(_Torch if compat.is_torch_array(array) else _Jax)


def to_numpy(array: Any) -> Array:
    """Return the numbers of an array that is not being traced."""
    library = library_of(array)
    if (numbers := library.read(array)) is None:
        raise ModelError(
            f"this needs the numbers in a table, and {library.name} is tracing them; call it "
            "outside jit, vmap and grad"
        )
    return numbers
