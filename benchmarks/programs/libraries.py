"""One face over each library, so that a program is written once. `xp` is its Array API."""

import importlib
from functools import partial
from types import SimpleNamespace

import numpy as np

_CREATING = ("arange", "asarray", "eye", "full", "linspace", "ones", "zeros")


class _OnDevice:
    """A namespace whose new arrays are on one device."""

    def __init__(self, xp, device):
        self._xp, self._device = xp, device

    def __getattr__(self, name):
        found = getattr(self._xp, name)
        return partial(found, device=self._device) if name in _CREATING else found


def _after(synchronize, results):
    synchronize()
    return results


def with_pullback(compiled, device="cpu"):
    import pullback as pb

    return SimpleNamespace(
        xp=pb if device == "cpu" else _OnDevice(pb, device),
        array=partial(pb.tensor, device=device),
        to_numpy=lambda x: x.numpy(),
        wait=lambda results: results if device == "cpu" else _after(pb.synchronize, results),
        compile=pb.compile if compiled else lambda f: f,
        grad=pb.grad,
        value_and_grad=pb.value_and_grad,
        jacobian=pb.jacobian,
        vmap=pb.vmap,
        scan=pb.scan,
        while_loop=pb.while_loop,
        logsumexp=pb.logsumexp,
        sigmoid=pb.sigmoid,
        segment_sum=pb.segment_sum,
        solve_lower=partial(pb.linalg.solve_triangular, upper=False),
    )


def with_jax(compiled, device="cpu"):
    import jax

    jax.config.update("jax_platforms", device)
    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_enable_x64", True)
    return SimpleNamespace(
        xp=jax.numpy,
        array=jax.numpy.asarray,
        to_numpy=np.asarray,
        wait=jax.block_until_ready,
        compile=jax.jit,
        grad=jax.grad,
        value_and_grad=jax.value_and_grad,
        jacobian=jax.jacobian,
        vmap=jax.vmap,
        scan=jax.lax.scan,
        while_loop=jax.lax.while_loop,
        logsumexp=jax.nn.logsumexp,
        sigmoid=jax.nn.sigmoid,
        segment_sum=jax.ops.segment_sum,
        solve_lower=lambda lower, b: jax.scipy.linalg.solve_triangular(lower, b, lower=True),
    )


def with_torch(compiled, device="cpu"):
    import torch

    if device != "cpu":
        torch.set_default_device(device)

    def scan(step, carry, xs=None, length=None):
        if compiled:
            raise NotImplementedError("unrolling a long loop takes minutes to compile")
        outputs = []
        for x in [None] * length if xs is None else xs:
            carry, output = step(carry, x)
            outputs.append(output)
        return carry, None if outputs[0] is None else torch.stack(outputs)

    def while_loop(keep_going, step, carry):
        while keep_going(carry):
            carry = step(carry)
        return carry

    def segment_sum(data, ids, count):
        return data.new_zeros((count, *data.shape[1:])).index_add(0, ids, data)

    def value_and_grad(f, argnums=0):
        both = torch.func.grad_and_value(f, argnums)
        return lambda *arguments: both(*arguments)[::-1]

    return SimpleNamespace(
        xp=importlib.import_module("array_api_compat.torch"),
        array=torch.tensor,
        to_numpy=lambda x: x.detach().cpu().numpy(),
        wait=lambda results: (
            results if device == "cpu" else _after(torch.cuda.synchronize, results)
        ),
        compile=torch.compile if compiled else lambda f: f,
        grad=torch.func.grad,
        value_and_grad=value_and_grad,
        jacobian=torch.func.jacrev,
        vmap=lambda f, in_axes=0: torch.func.vmap(f, in_axes),
        scan=scan,
        while_loop=while_loop,
        logsumexp=lambda x, axis: torch.logsumexp(x, axis),
        sigmoid=torch.sigmoid,
        segment_sum=segment_sum,
        solve_lower=lambda lower, b: torch.linalg.solve_triangular(lower, b, upper=False),
    )
