"""Installs this checkout into a notebook's Python, and keeps its accelerator working.

Colab and Kaggle come with JAX and a plugin for their GPU or TPU, which works with that version alone.
A plain `pip install` takes the newest Flax, which may bring a newer JAX, and then only the CPU is left.
"""

import importlib.metadata
import pathlib
import re
import subprocess
import sys

CHECKOUT = pathlib.Path(__file__).resolve().parents[1]
JAX_EXTRAS = {"jax-cuda12-plugin": "cuda12", "jax-cuda13-plugin": "cuda13", "libtpu": "tpu"}
"""For each plugin, the extra of JAX that asks for its matching version."""


def versions() -> dict[str, str]:
    names = {each.name for each in importlib.metadata.distributions()}
    return {name.replace("_", "-"): importlib.metadata.version(name) for name in names}


def imported() -> set[str]:
    """The distributions that this process has imported."""
    owners = importlib.metadata.packages_distributions()
    return {name.replace("_", "-") for module in owners.keys() & sys.modules for name in owners[module]}


def numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def jax_requirements(installed: dict[str, str]) -> list[str]:
    """Holds JAX at its version. One that is too old for jaxspeech is upgraded together with its plugin."""
    (oldest,) = re.findall(r"\bjax>=(\S+)", (CHECKOUT / "setup.cfg").read_text())
    if numbers(installed.get("jax", "0")) >= numbers(oldest):
        return [f"{name}=={installed[name]}" for name in ("jax", "jaxlib") if name in installed]
    return [f"jax[{extra}]" for plugin, extra in JAX_EXTRAS.items() if plugin in installed]


def install(extra: str | None = None) -> None:
    before, in_use = versions(), imported()
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        str(CHECKOUT) + f"[{extra}]" * bool(extra),
        *jax_requirements(before),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"pip could not install {CHECKOUT}:\n{done.stderr}")
    importlib.invalidate_caches()
    after = versions()
    if stale := sorted(name for name in in_use if after.get(name) != before[name]):
        raise RuntimeError(
            f"jaxspeech is installed, but this kernel still has the old {', '.join(stale)} loaded; "
            "restart it, and run the notebook again"
        )


if __name__ == "__main__":
    install()
