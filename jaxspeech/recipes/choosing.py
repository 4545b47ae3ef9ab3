"""Settling the hparams that are `auto`, once for each kind of device that a run trains on."""

import dataclasses
import logging
from collections.abc import Mapping

from jaxspeech import hardware
from jaxspeech.batches import Assets
from jaxspeech.devices import Devices
from jaxspeech.errors import UserError
from jaxspeech.ops.attention.trial import Case, try_fused
from jaxspeech.ops.per_device import DATA_AXIS, MODEL_AXIS
from jaxspeech.ops.precision import Precision
from jaxspeech.recipes.config import Config

log = logging.getLogger(__name__)


def choose(config: Config, assets: Assets, devices: Devices) -> dict[str, str]:
    """The precision, and the attention kernel if the model has one. What the run has chosen before holds."""
    precision = config.precision(config.make_task(assets), devices)
    choices: dict[str, str] = {"precision": precision}
    if kernel := config.hparams.values().get("attention_kernel"):
        before = config.choices_on(devices)
        if before.get("precision") == precision and kernel in ("auto", before["attention_kernel"]):
            kernel = before["attention_kernel"]
        elif kernel in ("auto", "fused"):
            kernel = _kernel(config, precision, devices, insist=kernel == "fused")
        choices["attention_kernel"] = kernel
    return choices


def remember(config: Config, choices: Mapping[str, str], devices: Devices) -> Config:
    """`config`, whose trainers on this kind of device take `choices`."""
    return dataclasses.replace(config, choices={**config.choices, hardware.kind(devices.first): choices})


def checked(config: Config, assets: Assets, devices: Devices) -> Config:
    """`config`, having tried the fused kernel if it asks for that, and is new to it on such devices."""
    if config.hparams.values().get("attention_kernel") == "fused":
        choose(config, assets, devices)
    return config


def _kernel(config: Config, precision: Precision, devices: Devices, *, insist: bool) -> str:
    values, mesh = config.hparams.values(), devices.mesh.shape
    case = Case(
        rows=-(-values["batch_size"] // (mesh[DATA_AXIS] * values["accumulate"])),
        heads=values["n_head"] // mesh[MODEL_AXIS],
        queries=values["tgt_len"],
        memory=values["mem_len"],
        depth=values["d_head"],
        same_length=values["same_length"],
        rate=values["dropatt"],
    )
    if devices.platform == "cpu":
        if insist:
            log.warning("attention_kernel=fused needs a GPU or TPU, so attention is blockwise")
        return "blockwise" if insist else case.twin
    twin_ms, fused_ms, fault = try_fused(case, precision, devices.mesh.local_devices[0])
    if fault and insist:
        raise UserError(
            f"the fused attention kernel is of no use on {devices.first.device_kind}, as {fault}; "
            "give attention_kernel=auto"
        )
    if fault:
        log.warning("taking %s attention, and not the fused kernel, as %s", case.twin, fault)
        return case.twin
    kernel = "fused" if insist or fused_ms < twin_ms else case.twin
    log.info(
        "fused attention agrees with %s, and takes %.3g ms against %.3g; taking %s",
        *(case.twin, fused_ms, twin_ms, kernel),
    )
    return kernel
