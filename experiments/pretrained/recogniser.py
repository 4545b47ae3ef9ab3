"""The tasks of the two phone recognisers that `teach` uses: `quick_phones` and `careful_phones`.

jaxspeech train --usr_dir=experiments/pretrained/recogniser.py --problem=quick_phones \\
    --data_dir=data --output_dir=run
"""

import abc
import collections
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import soxr
from etils import epath
from flax.traverse_util import flatten_dict, unflatten_dict

from experiments.pretrained import sources
from jaxspeech import extend, pretrained, storage
from jaxspeech.audio import augment, clips, files, folders, synthesis
from jaxspeech.audio.augment import AugmentHParams
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.data import order
from jaxspeech.data.keywords import rooms
from jaxspeech.data.ragged import Ragged
from jaxspeech.data.transcripts.layouts import Utterance
from jaxspeech.models.phone_recogniser import (
    OUTPUT_SAMPLES,
    CarefulRecogniser,
    QuickRecogniser,
    RecogniserHParams,
)
from jaxspeech.tasks.base import shapes
from jaxspeech.teaching import recogniser, voices
from jaxspeech.text import phones

_SAMPLES, _MOST_PHONES = 16 * SAMPLE_RATE, 256
_FLAT_START = 80
"""CTC alone can take very long to find its first alignments. So for this many steps there are only single
words, and the loss is also given a guess: that each word's phones are evenly spaced."""
_RECIPE: dict[str, Any] = {
    "optimizer": "muon",
    "schedule": "linear",
    "warmup_steps": 40,
    "noise_prob": 0.75,
    "noise_snr_db": -1,
    "talker_prob": 0.15,
    "talker_snr_db": 14,
    "reverb_prob": 0.45,
    "lowpass_prob": 0.15,
    "highpass_prob": 0.3,
    "colour_db": 7,
    "gain_db": 18,
    "eval_every": 400,
    "save_every": 400,
}
_QUICK = _RECIPE | {"batch_size": 4, "train_steps": 4000, "learning_rate": 4e-3, "weight_decay": 0.05}
_CAREFUL = _RECIPE | {"batch_size": 2, "train_steps": 1600, "learning_rate": 7e-4}
_CAREFUL["freeze"] = ["encoder.convolutions_*", "encoder.layers_*.kernel"]


def _decoded(paths: Iterable[Any]) -> Ragged:
    listed = list(paths)
    samples = (files.read(path, SAMPLE_RATE)[:, 0] for path in listed)
    return Ragged.cached("recogniser-v1", storage.stamps(listed), samples, np.int16)


class Pool:
    """Utterances to draw from. A text that many of them share is drawn less than its share."""

    def __init__(self, utterances: Sequence[Utterance]) -> None:
        self.audio, counts = (
            _decoded(x.path for x in utterances),
            collections.Counter(x.text for x in utterances),
        )
        spoken = {text: phones.numbers(voices.pronounce(text.lower())) for text in counts}
        self._phones = [spoken[x.text] for x in utterances]
        self._weights = np.array([counts[x.text] ** -0.6 for x in utterances])

    def draw(self, rng: np.random.Generator, room: int) -> tuple[np.ndarray, list[int]] | None:
        """An utterance of at most `room` samples at a random speed and level, with its phones."""
        speed = round(2 ** rng.normal(0, 0.12), 2)
        weights = self._weights * (self.audio.lengths < room * speed - 2)
        if not weights.any():
            return None
        index = rng.choice(len(weights), p=weights / weights.sum())
        samples = soxr.resample(self.audio[index].astype(np.float32), speed, 1, "LQ")
        level = 0.05 * 10 ** rng.uniform(-0.2, 0.2) / (samples.std() + 30)
        return samples * level, self._phones[index]


class Streams(extend.Problem):
    """Batches hold 16 seconds of sentences or single words in `audio`, their `phones`, and surroundings."""

    groups, assets, protocol = (extend.BatchHParams,), {}, "streams"

    def __init__(self, hparams: Any, data_dir: epath.Path, assets: Any = None) -> None:
        self._rows = hparams[extend.BatchHParams].batch_size
        read, said = list(sources.read_speech(data_dir)), list(sources.commands(data_dir))
        made = Pool(sources.synthesised(data_dir))
        self._pools = {
            split: (*(Pool([x for x in own if x.split == split]) for own in (read, said)), made)
            for split in ("train", "valid")
        }
        self._noises = _decoded(sources.noises(data_dir))
        measured = _decoded(data_dir / "rooms" / name for name in folders.find(data_dir / "rooms"))
        self._rooms = rooms.responses(measured.spans, SAMPLE_RATE)
        self.fingerprint = storage.digest([pool.audio.fingerprint for pool in self._pools["train"]])

    def train_batches(self, seed: int) -> Any:
        def batch(step: int) -> dict[str, Any]:
            return self._batch(order.generator(seed, "train", step), "train", step < _FLAT_START)

        return extend.batch_source(batch)

    def eval_batches(self, split: str) -> Any:
        count = 12 * (split == "valid")
        return extend.batch_source(lambda index: self._batch(order.generator(0, split, index), split), count)

    def _batch(self, rng: np.random.Generator, split: str, guesses: bool = False) -> dict[str, Any]:
        rows = [self._row(rng, guesses, *self._pools[split]) for _ in range(self._rows)]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def _row(
        self, rng: np.random.Generator, guesses: bool, read: Pool, said: Pool, made: Pool
    ) -> dict[str, Any]:
        audio, labels, has_sentences = (
            np.zeros(_SAMPLES, np.float32),
            list[int](),
            rng.random() < 0.8 and not guesses,
        )
        guess = np.zeros(_SAMPLES // OUTPUT_SAMPLES, np.int32)
        place = 0 if has_sentences else int(rng.integers(SAMPLE_RATE))
        while found := (has_sentences and read.draw(rng, _SAMPLES - place)) or (
            made if rng.random() < 0.55 else said
        ).draw(rng, _SAMPLES - place - SAMPLE_RATE // 4):
            audio[place : place + len(found[0])] = found[0]
            if guesses:
                first, last = (place + np.array(clips.extent(found[0], 0.003))) // OUTPUT_SAMPLES
                guess[np.linspace(first + 1, last, len(found[1]), dtype=int)] = found[1]
            place, labels = (
                place + len(found[0]) + int(rng.exponential(0.25) * SAMPLE_RATE),
                labels + found[1],
            )
        return {
            "audio": audio,
            "phones": clips.window(np.array(labels, np.int32), 0, _MOST_PHONES),
            "guess": guess,
            "noise": np.concatenate([self._noise(rng, _SAMPLES // 4) for _ in range(4)]),
            "talker": np.resize(read.audio[int(rng.integers(len(read.audio)))], _SAMPLES) / np.float32(32768),
            "room": self._rooms[rng.integers(len(self._rooms))] * np.float32(rng.random() < 0.5),
            "weight": np.float32(1),
        }

    def _noise(self, rng: np.random.Generator, length: int) -> np.ndarray:
        lengths = np.sqrt(self._noises.lengths)
        sound = self._noises[rng.choice(len(lengths), p=lengths / lengths.sum())]
        sound = synthesis.noise(rng, length, SAMPLE_RATE) if rng.random() < 0.45 else sound
        sound = np.resize(sound[rng.integers(max(len(sound) - length, 1)) :], length).astype(np.float32)
        return sound / (sound.std() + 30) * np.float32(10 ** rng.uniform(-1.6, -1))


class Recognition(extend.Task):
    """The phones of a stream, by CTC. The loss is for each phone."""

    groups, unit = (AugmentHParams,), "phones"

    @abc.abstractmethod
    def logits(self, variables: Any, audio: jax.Array) -> jax.Array: ...

    def batch_shapes(self) -> Mapping[str, jax.ShapeDtypeStruct]:
        rows, room = self.hparams[extend.BatchHParams].batch_size, int(augment.RESPONSE_SECONDS * SAMPLE_RATE)
        sounds = dict.fromkeys(("audio", "noise", "talker"), ((rows, _SAMPLES), "f4"))
        targets = {
            "phones": ((rows, _MOST_PHONES), "i4"),
            "guess": ((rows, _SAMPLES // OUTPUT_SAMPLES), "i4"),
        }
        return shapes(**sounds, **targets, room=((rows, room), "f4"), weight=((rows,), "f4"))

    def loss(self, variables: Any, carry: Any, batch: Any, *, key: Any) -> tuple[jax.Array, extend.Outcome]:
        around = {name: batch[name] for name in ("noise", "talker", "room")}
        key = jax.random.key(batch["phones"].sum()) if key is None else key  # Evaluation is in noise too.
        audio = augment.change_waveform(
            batch["audio"], self.hparams[AugmentHParams], SAMPLE_RATE, key=key, **around
        )
        logits = self.logits(variables, audio)
        is_padding = (batch["phones"] == 0).astype(np.float32)
        losses = optax.ctc_loss(logits, jnp.zeros(logits.shape[:2]), batch["phones"], is_padding)
        sums = {"loss": losses @ batch["weight"], "count": (1 - is_padding).sum(1) @ batch["weight"]}
        guessed = optax.softmax_cross_entropy_with_integer_labels(logits, batch["guess"]) * (
            batch["guess"] > 0
        )
        return (sums["loss"] + guessed.sum(1) @ batch["weight"]) / sums["count"], extend.Outcome(sums)


@extend.register_task(
    "quick_phones", model=QuickRecogniser(RecogniserHParams()), problem=Streams, hparams=_QUICK
)
class Quick(Recognition):
    """The quick recogniser, from nothing."""

    def init(self, key: jax.Array) -> Any:
        return self.model.init(key, jnp.zeros((1, SAMPLE_RATE)), self.model.initial_memory(1))

    def logits(self, variables: Any, audio: jax.Array) -> jax.Array:
        return self.model.apply(variables, audio, self.model.initial_memory(len(audio)))[0].logits


class Adapted(CarefulRecogniser):
    """The careful recogniser, with LoRA."""

    hparams: RecogniserHParams = RecogniserHParams()
    lora_rank: int = 16
    traits = extend.Traits(matrices=("kernel", "lora_down", "lora_up"))


@functools.cache
def _first_weights() -> dict[str, np.ndarray]:
    """Whisper's, with its last norm set to standardise. Its own large constants would kill a new head."""
    model, found = CarefulRecogniser(RecogniserHParams()), recogniser.whisper_encoder()
    speech = files.read(pretrained.SPEECH / "synthesised_0.opus", SAMPLE_RATE)[: 30 * SAMPLE_RATE]

    @jax.jit
    def normed(found: Any, windows: jax.Array) -> jax.Array:
        variables = unflatten_dict(
            flatten_dict(model.init(jax.random.key(0), windows), sep=".") | found, sep="."
        )
        seen = model.apply(variables, windows, capture_intermediates=True)[1]["intermediates"]
        return seen["encoder"]["final_norm"]["__call__"][0]

    x, norm = np.concatenate(normed(found, speech.reshape(10, -1) / 32768)), "params.encoder.final_norm"
    found[f"{norm}.scale"] = found[f"{norm}.scale"] / x.std(0)
    found[f"{norm}.bias"] = (found[f"{norm}.bias"] - x.mean(0)) / x.std(0)
    return found | {"params.phones.bias": np.array([3 * (not phone) for phone in phones.PHONES], np.float32)}


@extend.register_task("careful_phones", model=Adapted, problem=Streams, hparams=_CAREFUL)
class Careful(Recognition):
    """The careful recogniser, from Whisper tiny. It hears windows of 2 and of 3.2 seconds."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._start = _first_weights()

    def init(self, key: jax.Array) -> Any:
        fresh = flatten_dict(self.model.init(key, jnp.zeros((1, SAMPLE_RATE))), sep=".")
        return unflatten_dict(fresh | self._start, sep=".")

    def logits(self, variables: Any, audio: jax.Array) -> jax.Array:
        halves = zip(jnp.split(audio, 2), (32_000, 51_200), strict=True)
        found = (self.model.apply(variables, x.reshape(-1, window)).logits for x, window in halves)
        return jnp.concatenate([x.reshape(len(audio) // 2, -1, x.shape[-1]) for x in found])
