"""The compiled version of `triangle.rotate`, on whole vectors."""

from typing import Any

import numpy as np
from numba.extending import overload

from factorlab.algebra.compiled.simd import address, advance, apply, load, store, vector
from factorlab.algebra.gaussian.triangle import rotate


@overload(rotate, jit_options={"_nrt": False, "forceinline": True}, strict=False)
def _rotate(
    buffer: Any, heavy: Any, light: Any, start: Any, stop: Any, ratio: Any, gain: Any
) -> Any:
    def on_vectors(
        buffer: Any, heavy: Any, light: Any, start: Any, stop: Any, ratio: Any, gain: Any
    ) -> None:
        ratios, gains = vector(-ratio, 8), vector(gain, 8)
        for k in range(start & ~7, stop, 8):  # aligned, so that each load finds the last store
            p, q = advance(address(buffer), heavy + k), advance(address(buffer), light + k)
            x = load(p, 8, gains)
            y = apply(np.add, load(q, 8, gains), apply(np.multiply, ratios, x))
            store(q, 8, y)
            store(p, 8, apply(np.add, x, apply(np.multiply, gains, y)))

    return on_vectors
