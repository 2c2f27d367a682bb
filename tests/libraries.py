"""JAX and PyTorch behind one small interface, for tests that run on both."""

import contextlib

import numpy as np
import pytest


class Torch:
    def __init__(self):
        pytest.importorskip("array_api_compat")
        self.xp = pytest.importorskip("torch")
        self.device = "cuda" if self.xp.cuda.is_available() else "cpu"
        self.kind, self.vmap = self.xp.Tensor, self.xp.vmap
        self.settings = contextlib.nullcontext

    def array(self, values, dtype=np.float64):
        return self.xp.tensor(np.array(values, dtype), device=self.device)

    def read(self, array):
        assert isinstance(array, self.kind)
        assert array.device.type == self.device
        return array.detach().cpu().numpy()

    def jit(self, function):
        return function

    def differentiate(self, function, *arrays):
        """Return the further results of `function`, and the gradients of its first."""
        leaves = [array.clone().requires_grad_() for array in arrays]
        loss, *rest = function(*leaves)
        found = self.xp.autograd.grad(loss, leaves, materialize_grads=True)
        return [self.read(x) for x in (loss, *rest)], [self.read(x) for x in found]


class Jax:
    def __init__(self):
        pytest.importorskip("array_api_compat")
        self.jax = pytest.importorskip("jax")
        self.xp, self.kind, self.vmap = self.jax.numpy, self.jax.Array, self.jax.vmap
        self.settings = self.jax.enable_x64

    def array(self, values, dtype=np.float64):
        return self.xp.asarray(np.array(values, dtype))

    def read(self, array):
        assert isinstance(array, self.kind)
        return np.asarray(array)

    def jit(self, function):
        return self.jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})

    def differentiate(self, function, *arrays):
        def with_results(*arrays):
            results = function(*arrays)
            return results[0], results

        gradient = self.jax.grad(with_results, range(len(arrays)), has_aux=True)
        found, results = self.jit(gradient)(*arrays)
        return [self.read(x) for x in results], [self.read(x) for x in found]


def _fixture(*kinds):
    @pytest.fixture(params=kinds)
    def made(request):
        library = request.param()
        with library.settings():
            yield library

    return made


lib, torch, jax = _fixture(Torch, Jax), _fixture(Torch), _fixture(Jax)
