"""What a device is, and how fast it multiplies in bfloat16."""

import functools
import pathlib
from typing import Any

_CPU_INFO = pathlib.Path("/proc/cpuinfo")
_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}

# The makers' figures for dense bfloat16 products, in TFLOP/s a chip. The first name that fits counts.
_PEAKS = {
    "TPU v4 lite": 137,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5e": 197,
    "TPU v5": 459,
    "TPU v6": 918,
    "NVIDIA A100": 312,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H100 NVL": 835,
    "NVIDIA H100": 989,
    "NVIDIA H200 NVL": 835,
    "NVIDIA H200": 989,
    "NVIDIA L40S": 362,
    "NVIDIA L40": 181,
    "NVIDIA L4": 121,
}


def kind(device: Any) -> str:
    """JAX's name for it, but CPUs that gain from bfloat16 are a kind of their own."""
    is_fast_cpu = device.platform == "cpu" and gains_from_bfloat16(device)
    return "cpu with fast bfloat16" if is_fast_cpu else device.device_kind


def gains_from_bfloat16(device: Any) -> bool:
    """Intel's AVX-512 multiplies bfloat16 more slowly than float32, so its CPUs need AMX."""
    return has_bfloat16(device) and (
        device.platform != "cpu" or bool(_cpu_flags() & {"AuthenticAMD", "amx_bf16"})
    )


def has_bfloat16(device: Any) -> bool:
    """Whether it has instructions for bfloat16 products. NVIDIA's GPUs have them from Ampere on."""
    if device.platform == "cpu":
        return bool(_cpu_flags() & _BFLOAT16_FLAGS)
    generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return not generation.isdecimal() or int(generation) >= 8


def peak_flops(device: Any) -> float | None:
    """FLOPs a second, if it is a known accelerator."""
    return next((peak * 1e12 for name, peak in _PEAKS.items() if device.device_kind.startswith(name)), None)


@functools.cache
def _cpu_flags() -> frozenset[str]:
    return frozenset(_CPU_INFO.read_text().split() if _CPU_INFO.exists() else ())
