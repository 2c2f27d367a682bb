"""Train an HMM whose emissions come from a neural network, end to end, with JAX.

Each state predicts the next reading from the last one by its own curve. No state is ever seen.
"""

import jax
import jax.numpy as jnp
import numpy as np

import factorlab as fl

rng = np.random.default_rng(0)
states, readings = np.cumsum(rng.random(600) < 0.05) % 2, [0.0]
for state in states:
    last = readings[-1]
    readings.append((np.cos(2 * last) if state else -np.tanh(2 * last)) + 0.2 * rng.normal())
before, after = np.array(readings[:-1]), np.array(readings[1:])


def loss(parameters):
    hidden, output, bias, log_sd, logits = parameters
    means = jnp.tanh(before[:, None] * hidden[0] + hidden[1]) @ output + bias
    densities = jax.scipy.stats.norm.logpdf(after[:, None], means, jnp.exp(log_sd))
    dbn = fl.DBN()
    transition, start = fl.Tabular(jax.nn.softmax(logits)), fl.Tabular([0.5, 0.5])
    dbn.add("state", transition, [fl.prev("state")], initial=start)
    posterior = fl.ForwardBackward(dbn).smooth({}, log_soft={"state": densities})
    return -posterior.log_evidence / len(after)


@jax.jit
def step(parameters, velocities):
    value, gradients = jax.value_and_grad(loss)(parameters)
    velocities = [0.9 * v - 0.01 * g for v, g in zip(velocities, gradients, strict=True)]
    return [p + v for p, v in zip(parameters, velocities, strict=True)], velocities, value


parameters = [rng.normal(size=(2, 16)), 0.1 * rng.normal(size=(16, 2)), np.zeros(2)]
parameters += [np.zeros(()), 2 * np.eye(2)]
velocities = [0 * p for p in parameters]
for i in range(1001):
    parameters, velocities, value = step(parameters, velocities)
    if i % 250 == 0:
        print(f"step {i:4}: {value:.3f} nats a reading")
print("noise (truly 0.2):", np.exp(parameters[3]).round(2))
print("chance to stay (truly 0.95):", np.diag(jax.nn.softmax(parameters[4])).round(2))
