"""The speech finder's task: marking the speech in mixtures of speech, noise and music.

jaxspeech train --usr_dir=experiments/pretrained/finder.py --problem=speech_finding \\
    --data_dir=data --output_dir=run
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath

from jaxspeech import extend, storage
from jaxspeech.audio import augment, channels, files, folders, synthesis
from jaxspeech.audio.augment import AugmentHParams
from jaxspeech.audio.whisper_window import POSITION_SAMPLES, SAMPLE_RATE
from jaxspeech.data import order
from jaxspeech.data.ragged import Ragged
from jaxspeech.models.speech_finder import SpeechFinder, spectrogram
from jaxspeech.tasks.base import shapes

_FRAMES = 160
_SAMPLES = _FRAMES * POSITION_SAMPLES
_SPEECH = {"librispeech/train-clean-5": 0.55, "speech_commands": 0.33, "languages": 0.12}
_SOUNDS = {
    "noise/esc10": 0.4,
    "music": 0.3,
    "tones": 0.17,
    "speech_commands/_background_noise_": 0.06,
    "": 0.07,
}
"""The share of each folder below the data's. The nameless one is generated noise."""
_RECIPE: dict[str, Any] = {"batch_size": 48, "learning_rate": 4e-3, "weight_decay": 0.05, "train_steps": 3000}
_RECIPE |= {"optimizer": "muon", "reverb_prob": 0.3, "lowpass_prob": 0.3, "eval_every": 1000}


def recordings(folder: epath.Path) -> dict[str, list[np.ndarray]]:
    """A folder's recordings by split. Names that begin alike, as those of one speaker do, stay together."""
    names = [name for name in folders.find(folder) if not name.startswith("_")]
    samples = (channels.mixed(files.stream(folder / name, SAMPLE_RATE)) for name in names)
    audio = Ragged.cached("finder-v1", storage.stamps(folder / name for name in names), samples, np.int16)
    starts = (name.rpartition("/")[2].replace("_", "-").partition("-")[0] for name in names)
    is_held = [start == "5" or zlib.crc32(start.encode()) % 10 == 0 for start in starts]  # ESC-10's fold 5.
    valid, train = ([x for x, held in zip(audio.spans, is_held, strict=True) if held == y] for y in (1, 0))
    return {"train": train, "valid": valid or train}


def excerpt(rng: np.random.Generator, clips: Sequence[np.ndarray], speed: float) -> np.ndarray:
    """Part of a random clip at this speed, with a peak of 1. It lies anywhere in an example."""
    clip = clips[int(rng.integers(len(clips)))]
    most = int(_SAMPLES * speed * rng.choice([1, 1, rng.uniform(0.15, 1)]))
    clip = clip[rng.integers(max(len(clip) - most, 0) + 1) :][:most].astype(np.float32)
    clip = np.interp(np.arange(0, len(clip) - 1, speed), np.arange(len(clip)), clip)[:_SAMPLES]
    before = rng.integers(_SAMPLES - len(clip) + 1)
    return np.pad(clip, (before, _SAMPLES - len(clip) - before)) / (np.abs(clip).max() + 30)


def spoken_frames(speech: np.ndarray) -> np.ndarray:
    """The frames of clean speech that are within 25 dB of its loudest, and their neighbours."""
    energy = speech.reshape(_FRAMES, -1).var(1)
    loud = energy > max(energy.max() / 300, 4 * np.percentile(energy[energy > 0], 10), 1e-4)
    return np.convolve(loud, np.ones(7), "same") > 0


class Mixtures(extend.Problem):
    """Batches hold `audio`, and in `speech` whether each of its frames has any."""

    groups, assets, protocol = (extend.BatchHParams,), {}, "mixtures"

    def __init__(self, hparams: Any, data_dir: epath.Path, assets: Any = None) -> None:
        self._rows = hparams[extend.BatchHParams].batch_size
        self._clips = {name: recordings(data_dir / name) for name in (*_SPEECH, *_SOUNDS) if name}
        self.fingerprint = storage.digest({name: len(own["train"]) for name, own in self._clips.items()})

    def train_batches(self, seed: int) -> Any:
        return extend.batch_source(lambda step: self._batch(order.generator(seed, "train", step), "train"))

    def eval_batches(self, split: str) -> Any:
        count = 20 * (split == "valid")
        return extend.batch_source(lambda index: self._batch(order.generator(0, split, index), split), count)

    def _batch(self, rng: np.random.Generator, split: str) -> dict[str, Any]:
        audio, speech = zip(*(self._mixture(rng, split) for _ in range(self._rows)), strict=True)
        return {"audio": np.float32(audio), "speech": np.float32(speech), "weight": np.ones(self._rows, "f4")}

    def _mixture(self, rng: np.random.Generator, split: str) -> tuple[np.ndarray, np.ndarray]:
        audio, speech, has_speech = np.zeros(_SAMPLES), np.zeros(_FRAMES, bool), rng.random() < 0.55
        if has_speech:
            source = rng.choice(list(_SPEECH), p=list(_SPEECH.values()))
            audio = excerpt(rng, self._clips[source][split], 2 ** rng.normal(0.03, 0.15))
            speech = spoken_frames(audio) if audio.any() else speech
            if rng.random() < 0.2:  # As a clip that has been trimmed.
                audio = audio * np.repeat(speech, POSITION_SAMPLES)
        level = np.sqrt(audio.var() / max(speech.mean(), 0.05)) if has_speech else 1
        for _ in range(rng.choice([0, 1, 1, 2] if has_speech else [1, 1, 2])):
            if source := rng.choice(list(_SOUNDS), p=list(_SOUNDS.values())):
                sound = excerpt(rng, self._clips[source][split], 2 ** rng.normal(0, 0.4))
            else:
                sound = synthesis.noise(rng, _SAMPLES, SAMPLE_RATE) / 32768
            loudest = np.sqrt(sound.reshape(8, -1).var(1).max()) + 1e-3
            audio = audio + sound[:: rng.choice([1, 1, -1])] * level / loudest * 10 ** rng.uniform(-1.3, 0.25)
        audio = np.clip(audio / (np.abs(audio).max() + 1e-6) * 10 ** rng.uniform(-2.2, 0.3), -1, 1)
        return np.round(audio * 32768) / 32768, speech


@extend.register_task("speech_finding", model=SpeechFinder, problem=Mixtures, hparams=_RECIPE)
class Finding(extend.Task):
    """Whether each frame has speech."""

    groups, metrics = (AugmentHParams,), {"loss": "min", "accuracy": "max"}

    def init(self, key: jax.Array) -> Any:
        return self.model.init(key, spectrogram(jnp.zeros((1, _SAMPLES))))

    def batch_shapes(self) -> Mapping[str, jax.ShapeDtypeStruct]:
        rows = self.hparams[extend.BatchHParams].batch_size
        return shapes(audio=((rows, _SAMPLES), "f4"), speech=((rows, _FRAMES), "f4"), weight=((rows,), "f4"))

    def loss(self, variables: Any, carry: Any, batch: Any, *, key: Any) -> tuple[jax.Array, extend.Outcome]:
        audio, speech, weight = batch["audio"], batch["speech"], batch["weight"]
        if key is not None:
            audio = augment.change_waveform(audio, self.hparams[AugmentHParams], SAMPLE_RATE, key=key)
        x = spectrogram(audio)
        if key is not None:  # A microphone's colour: a smooth curve over the bands.
            knots = jax.random.normal(jax.random.fold_in(key, 2), (len(x), 1, 6))
            x += jax.image.resize(knots, (len(x), 1, x.shape[2]), "linear")
        logits = self.model.apply(variables, x)
        losses, right = optax.sigmoid_binary_cross_entropy(logits, speech), (logits > 0) == speech
        sums = {"loss": losses.mean(1) @ weight, "accuracy": right.mean(1) @ weight, "count": weight.sum()}
        return sums["loss"] / sums["count"], extend.Outcome(sums)
