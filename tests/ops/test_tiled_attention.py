"""Small tiles. `tests/cloud/test_kernels.py` has the real ones, at the published sizes."""

import functools
import types

import jax
import jax.extend.core
import pytest

from jaxspeech.devices import Devices, first_devices
from jaxspeech.ops import twins
from jaxspeech.ops.attention import fused
from jaxspeech.ops.attention.blockwise import Blockwise
from jaxspeech.ops.attention.fused import Gpu, Tpu
from jaxspeech.ops.attention.trial import Case, try_fused
from tests.ops import attention_cases as cases

RAGGED = Case(rows=4, heads=2, queries=7, memory=10, depth=5, same_length=True, rate=0.3)


@pytest.mark.parametrize(("kernel", "same_length"), [(Tpu, True), (Gpu, False)])
def test_a_fused_kernel_equals_the_plain_twin_under_a_mesh(kernel, same_length, monkeypatch):
    monkeypatch.setattr(kernel, "sizes", lambda *_: (4, 8))
    devices = Devices(first_devices(4, model=2))
    jit = functools.partial(devices.jit, in_shardings=devices.whole)
    cases.assert_equals_plain(kernel(interpret=True), RAGGED._replace(same_length=same_length), jit=jit)


def test_the_blockwise_path_equals_the_plain_twin():
    cases.assert_equals_plain(Blockwise(side=4), RAGGED)


def test_the_gpu_kernels_lower_for_cuda():
    assert cases.lowered_for_cuda(RAGGED, "bfloat16").count("xla.gpu.triton") == 2


def largest_array(jaxpr):
    own = (getattr(x.aval, "size", 0) for equation in jaxpr.eqns for x in equation.outvars)
    return max([0, *own, *map(largest_array, jax.extend.core.subjaxprs(jaxpr))])


def test_only_the_plain_twin_holds_all_the_scores_and_long_memories_avoid_it():
    case = Case(rows=16, heads=8, queries=512, memory=3584, depth=16, same_length=True, rate=0)

    def largest(kernel):
        return largest_array(jax.make_jaxpr(cases.with_kernel(case, kernel))(*cases.shapes(case)).jaxpr)

    scores = 16 * 8 * 512 * 4096
    assert max(largest("auto"), largest("fused")) < scores / 25
    with twins.plain():
        assert largest("fused") >= scores


def test_a_gpu_without_triton_is_told_why_it_has_no_kernel(monkeypatch):
    monkeypatch.setattr(fused, "HAS_GPU_KERNEL", False)
    monkeypatch.setattr(jax, "device_put", lambda x, _: x)
    assert "Triton" in try_fused(RAGGED, "float32", types.SimpleNamespace(platform="gpu")).fault
