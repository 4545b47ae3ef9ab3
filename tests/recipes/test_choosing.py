"""An accelerator is played by the CPU, on which the fused kernel is the blockwise one."""

import json
import logging
import types

import jax
import pytest

from jaxspeech import UserError, hardware
from jaxspeech.devices import Devices
from jaxspeech.ops.attention import trial
from jaxspeech.ops.attention.trial import Case, Verdict
from jaxspeech.recipes import choosing
from jaxspeech.recipes.catalogue import SETS
from jaxspeech.recipes.config import Config
from jaxspeech.recipes.configuring import configure
from tests import tiny


def pretend(platform, kind, **more):
    devices = Devices(tiny.one_device())
    devices.platform, devices.first = (
        platform,
        types.SimpleNamespace(platform=platform, device_kind=kind, **more),
    )
    return devices


def choose(config, devices):
    return choosing.choose(config, config.stand_in_assets(), devices)


@pytest.mark.parametrize(
    ("name", "device", "expected"),
    [
        ("seq2seq_base", ("tpu", "TPU v4", ""), "bfloat16"),
        ("seq2seq_base", ("gpu", "NVIDIA H100", "9.0"), "bfloat16"),
        ("seq2seq_base", ("gpu", "Tesla T4", "7.5"), "float32"),
        ("seq2seq_base", ("cpu", "cpu", "AuthenticAMD avx2"), "float32"),
        ("seq2seq_base", ("cpu", "cpu", "AuthenticAMD avx512_bf16"), "bfloat16"),
        ("seq2seq_base", ("cpu", "cpu", "GenuineIntel avx512_bf16"), "float32"),
        ("seq2seq_base", ("cpu", "cpu", "GenuineIntel amx_bf16"), "bfloat16"),
        ("keyword_cnn_base", ("cpu", "cpu", "AuthenticAMD avx512_bf16"), "float32"),
        ("bc_resnet_base", ("tpu", "TPU v4", ""), "bfloat16"),
        ("keyword_cnn_kaggle", ("tpu", "TPU v4", ""), "float32"),
        ("seq2seq_caffe2", ("tpu", "TPU v4", ""), "float32"),
        ("transformer_xl_original", ("tpu", "TPU v4", ""), "float32"),
    ],
)
def test_the_default_precision(name, device, expected, monkeypatch):
    platform, kind, ability = device
    monkeypatch.setattr(hardware, "_cpu_flags", lambda: set(ability.split()))
    config = configure(SETS[name].problem, None, name)
    task = config.make_task(config.stand_in_assets())
    assert config.precision(task, pretend(platform, kind, compute_capability=ability)) == expected


@pytest.mark.parametrize(
    ("verdict", "kernel", "said"),
    [
        (Verdict(2, 1), "fused", "1 ms against 2; taking fused"),
        (Verdict(1, 2), "plain", "2 ms against 1; taking plain"),
        (Verdict(2, fault="it is wrong"), "plain", "as it is wrong"),
    ],
)
def test_the_faster_correct_kernel_is_taken_and_named(verdict, kernel, said, monkeypatch, caplog):
    monkeypatch.setattr(choosing, "try_fused", lambda *_: verdict)
    monkeypatch.setattr(logging.getLogger("jaxspeech"), "propagate", True)
    with caplog.at_level(logging.INFO, "jaxspeech"):
        assert choose(configure("text_chars"), pretend("tpu", "TPU v4"))["attention_kernel"] == kernel
    assert said in caplog.text


def test_a_wrong_kernel_is_refused_even_when_asked_for(monkeypatch):
    monkeypatch.setattr(choosing, "try_fused", lambda *_: Verdict(2, fault="it is wrong"))
    config = configure("text_chars", hparams="attention_kernel=fused")
    with pytest.raises(UserError, match="on TPU v4, as it is wrong"):
        choosing.checked(config, config.stand_in_assets(), pretend("tpu", "TPU v4"))


def test_a_choice_is_stored_and_holds_on_its_kind_of_device_alone(monkeypatch):
    verdicts = [Verdict(2, 1), Verdict(1, 2)]
    monkeypatch.setattr(choosing, "try_fused", lambda *_: verdicts.pop(0))
    config, v4 = configure("text_chars", hparams=tiny.VARIANTS["waveforms"].hparams), pretend("tpu", "TPU v4")
    written = json.dumps(choosing.remember(config, choose(config, v4), v4).to_json())
    resumed = configure("text_chars", stored=Config.from_json(json.loads(written)))
    assert choose(resumed, v4) == {"precision": "bfloat16", "attention_kernel": "fused"}
    trainer = resumed.make_trainer(resumed.stand_in_assets(), v4)
    assert (trainer.precision, trainer.task.model.hparams.attention_kernel) == ("bfloat16", "fused")
    assert choose(resumed, pretend("tpu", "TPU v5"))["attention_kernel"] == "plain"


def crash(x, result):
    raise NotImplementedError("no such op\nand a long trace")


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda x, result: result, None),
        (lambda x, result: result * float("nan"), "its result is off by nan%"),
        (lambda x, result: result + x - jax.lax.stop_gradient(x), "its gradient for the content_query"),
        (crash, "it fails with NotImplementedError: no such op"),
    ],
)
def test_the_trial_finds_what_is_wrong_with_a_kernel(spoil, fault, monkeypatch):
    def attention(x, lengths, *, kernel, **_):
        result = sum(x[:4]) * x.positions[None]
        return spoil(x.content_query, result) if kernel == "fused" else result

    monkeypatch.setattr(trial, "relative_attention", attention)
    verdict = trial.try_fused(Case(1, 1, 2, 0, 2, False, 0), "bfloat16", tiny.one_device().devices.item())
    assert verdict.fault.startswith(fault) if fault else verdict.fault is None
    assert (verdict.fused_ms < float("inf")) == (fault is None)
