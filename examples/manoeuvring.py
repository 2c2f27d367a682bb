"""Track a target that flies straight and turns, from noisy positions, some of them lost."""

import numpy as np

import factorlab as fl


def motion(turn):
    """One step of (x, y, vx, vy), in which the velocity turns by an angle."""
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    return np.block([[np.eye(2), (np.eye(2) + rotation) / 2], [np.zeros((2, 2)), rotation]])


push = np.kron([[0.5], [1]], np.eye(2))  # what one step's acceleration does to the state
shared = {"emission": np.eye(2, 4), "emission_cov": 9 * np.eye(2), "start_mean": [0, 0, 10, 0]}
model = fl.zoo.switching_lds(
    ["straight", "left", "right"],
    state_dim=4,
    dim=2,
    switch_start=[1, 0, 0],
    switch_transition=[[0.94, 0.03, 0.03], [0.1, 0.9, 0], [0.1, 0, 0.9]],
    transition=[motion(0), motion(0.2), motion(-0.2)],
    transition_cov=push @ push.T / 64,
    **shared,
)
truth = model.sample(120, seed=0)
positions, readings = truth[["state[0]", "state[1]"]].to_numpy(), truth[["obs[0]", "obs[1]"]].copy()
readings.iloc[60:64] = np.nan

# One Kalman filter for all modes must allow for a turn at every step.
plain = fl.zoo.lds(4, 2, transition=motion(0), transition_cov=2 * push @ push.T, **shared)
for name, engine in {
    "Kalman": fl.ForwardBackward(plain),
    "moment matching": fl.MomentMatching(model),
    "particles": fl.ParticleFilter(model, particles=1000, seed=0),
}.items():
    filtered, smoothed = (
        np.mean((post.marginal("state").mean[:, :2] - positions) ** 2) ** 0.5
        for post in (engine.filter(readings), engine.smooth(readings))
    )
    print(f"{name}: root mean square error {filtered:.2f} filtered, {smoothed:.2f} smoothed")

modes = fl.MomentMatching(model).smooth(readings).to_pandas()["switch"].idxmax(axis=1)
print(
    f"The likeliest mode is the true one in {(modes == truth['switch']).mean():.0%} of the steps."
)
