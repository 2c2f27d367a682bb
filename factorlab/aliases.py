"""Type names that every layer uses."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]
Label: TypeAlias = Hashable
Scope: TypeAlias = tuple[int, ...]  # variable numbers, slowest axis first

STATE = np.int32  # the type of a state's position, with -1 for hidden

if TYPE_CHECKING:
    Seed: TypeAlias = int | np.random.Generator | None
else:  # naming Generator would import numpy.random at start-up
    Seed = Any
