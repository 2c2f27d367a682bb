"""Decode a low-density parity-check code of rate one half, sent through Gaussian noise."""

import numpy as np

import factorlab as fl

BITS, CHECKS_PER_BIT, BITS_PER_CHECK, SIGMA = 1200, 3, 6, 0.8
rng = np.random.default_rng(0)

# Gallager's construction: each of three shuffles deals all the bits out to checks.
checks = np.concatenate([rng.permutation(BITS) for _ in range(CHECKS_PER_BIT)])
checks = checks.reshape(-1, BITS_PER_CHECK)
bits = [fl.Variable(f"b{i}", 2) for i in range(BITS)]
even = fl.Factor(bits[:BITS_PER_CHECK], np.indices([2] * BITS_PER_CHECK).sum(0) % 2 == 0)

# The code is linear and the channel symmetric, so the word of zeros, sent as +1, stands for any.
received = 1 + SIGMA * rng.normal(size=BITS)
logs = -((received[:, None] - [1, -1]) ** 2) / (2 * SIGMA**2)
channel = fl.Factor(bits[:1], logs, fl.semirings.LogSumExp, batched=True)

code = fl.MarkovNet(variables=bits, stacks=[(even, checks), (channel, np.arange(BITS))])
post = fl.BeliefPropagation(code).infer()
decoded = post.to_array().argmax(1)
print(
    f"{(received < 0).sum()} of {BITS} bits arrived wrong, and {decoded.sum()} are after decoding"
)
print(f"{(decoded[checks].sum(1) % 2).sum()} checks fail;", post.diagnostics)
