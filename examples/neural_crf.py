"""Train a conditional random field on a grid with PyTorch, to clean noisy images.

A convolution scores each pixel's labels, and one table scores the labels of any two neighbours.
"""

import itertools

import torch

import factorlab as fl
from factorlab.semirings import LogSumExp

SIDE = 3
torch.manual_seed(0)
pixels = {at: fl.Variable(str(at), 2) for at in itertools.product(range(SIDE), repeat=2)}
edges = [((i, j), to) for i, j in pixels for to in ((i + 1, j), (i, j + 1)) if to in pixels]
network, agreement = torch.nn.Conv2d(1, 2, 1), torch.zeros(2, 2, requires_grad=True)


def draw(n):
    """Draw images that are dark above some row and light below, and noisy copies of them."""
    clean = (torch.arange(SIDE)[:, None] >= torch.randint(SIDE + 1, (n, 1, 1))).repeat(1, 1, SIDE)
    return clean.long(), clean + 0.8 * torch.randn(clean.shape)


def field(noisy):
    """Return the factors of a batch of images."""
    scores = network(noisy[:, None])
    own = [fl.Factor([v], scores[..., *at], LogSumExp, batched=True) for at, v in pixels.items()]
    return own + [fl.Factor([pixels[a], pixels[b]], agreement, LogSumExp) for a, b in edges]


clean, noisy = draw(200)
for _ in range(40):
    score = network(noisy[:, None]).gather(1, clean[:, None]).sum((1, 2, 3))
    score = score + sum(agreement[clean[:, *a], clean[:, *b]] for a, b in edges)
    loss = (fl.contract(field(noisy)).values - score).mean()
    parameters = [*network.parameters(), agreement]
    for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
        parameter.data -= 0.1 * gradient

clean, noisy = draw(500)
marginals = fl.marginals(field(noisy))
guesses = torch.stack([marginals[v.name].values.argmax(1) for v in pixels.values()], 1)
print(f"pixels right by a threshold: {((noisy > 0.5) == clean).float().mean():.1%}")
print(f"pixels right by the field:   {(guesses == clean.flatten(1)).float().mean():.1%}")
