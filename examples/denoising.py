"""Restore a noisy image of four colours with a Potts grid."""

import numpy as np

import factorlab as fl

SIDE, COLOURS, NOISE = 64, 4, 0.4
rng = np.random.default_rng(0)
y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
clean = np.where(x**2 + y**2 < 0.4, 2 + (y > 0), x > 0.3)
noisy = np.where(rng.random(clean.shape) < NOISE, rng.integers(COLOURS, size=clean.shape), clean)

# Each pixel's field is the log likelihood of what was seen there.
likelihoods = NOISE / COLOURS + (1 - NOISE) * np.eye(COLOURS)[noisy]
grid = fl.zoo.potts(SIDE, SIDE, COLOURS, coupling=1.2, field=np.log(likelihoods))

print(f"{'noisy':18} {(noisy != clean).mean():5.1%} wrong")
for engine in (fl.BeliefPropagation(grid, tol=1e-4), fl.MeanField(grid, tol=1e-3)):
    post = engine.infer()
    restored = post.to_array().argmax(1).reshape(SIDE, SIDE)
    print(
        f"{type(engine).__name__:18} {(restored != clean).mean():5.1%} wrong,",
        f"after {post.diagnostics['iterations']} iterations",
    )
