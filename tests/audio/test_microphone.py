"""`detect --microphone`, with a stand-in for PortAudio."""

import contextlib
import importlib.machinery
import json
import sys
import types

import numpy as np
import pytest

from jaxspeech.audio import clips
from tests.test_pretrained import STREAM, WORDS


@pytest.fixture
def sounddevice(monkeypatch):
    module = types.ModuleType("sounddevice")
    module.__spec__ = importlib.machinery.ModuleSpec("sounddevice", None)
    module.PortAudioError, module.query_devices = (
        type("PortAudioError", (Exception,), {}),
        lambda _: {"name": "USB"},
    )
    monkeypatch.setitem(sys.modules, "sounddevice", module)
    return module


def test_a_microphone_at_its_own_rate_is_heard_until_ctrl_c(sounddevice, cli):
    left = list(
        clips.at_speed(np.pad(STREAM, (0, 16_000)), 1 / 3, 16_000)[:336_000].reshape(-1, 2400, 1)
        / np.float32(32768)
    )

    def read(count):
        if not left:
            raise KeyboardInterrupt
        return left.pop(0), len(left) == 3

    source = types.SimpleNamespace(read=read, samplerate=48_000.0, device=0)
    sounddevice.InputStream = lambda **options: contextlib.nullcontext(source)
    done = cli("detect", "--run=pretrained", "--microphone")
    assert [(x["file"], x["label"]) for x in map(json.loads, done.out.splitlines())] == [
        ("microphone", x) for x in WORDS
    ]
    assert done.status == 0 and "listening to USB" in done.err and "some sound was lost" in done.err


def test_no_microphone_is_named(sounddevice, cli):
    def refuse(**options):
        raise sounddevice.PortAudioError("Error querying device -1")

    sounddevice.InputStream = refuse
    done = cli("detect", "--run=pretrained", "--microphone")
    assert done.status == 2 and "cannot record from a microphone" in done.err


@pytest.mark.parametrize(
    "flag", ["--microphone", "--threshold=stop=high", "--threshold=0.5,go=0.9", "--threshold=go=1,go=0.5"]
)
def test_flags_that_conflict_or_cannot_be_read_are_refused(flag, cli):
    done = cli("detect", "--run=pretrained", flag, "a.wav")
    assert done.status == 2 and flag.partition("=")[0] in done.err
