"""Track a point in the plane from noisy positions, some of them lost."""

import numpy as np

import factorlab as fl

push = np.kron([[0.5], [1]], np.eye(2))  # what one step's acceleration does to the state
model = fl.zoo.lds(
    state_dim=4,  # two positions, then two velocities
    dim=2,
    transition=np.kron([[1, 1], [0, 1]], np.eye(2)),
    transition_cov=push @ push.T / 64,
    emission=np.eye(2, 4),
    emission_cov=4 * np.eye(2),
)
truth = model.sample(200, seed=0)
positions, readings = truth[["state[0]", "state[1]"]].to_numpy(), truth[["obs[0]", "obs[1]"]].copy()
readings.iloc[80:90] = np.nan

engine = fl.ForwardBackward(model)
for name, estimate in {
    "readings": readings.to_numpy(),
    "filtered": engine.filter(readings).marginal("state").mean[:, :2],
    "smoothed": engine.smooth(readings).marginal("state").mean[:, :2],
}.items():
    print(f"{name}: root mean square error {np.nanmean((estimate - positions) ** 2) ** 0.5:.2f}")
print("Ten steps on:", engine.predict(readings, 10).marginal("state").mean[-1, :2].round(1))
