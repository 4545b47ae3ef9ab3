"""A language in which each phone is a chord, with tiny recognisers of it. It stands in for the downloads."""

import functools

import jax
import numpy as np
import optax

from jaxspeech.audio import augment
from jaxspeech.models.phone_recogniser import CarefulRecogniser, QuickRecogniser, RecogniserHParams
from jaxspeech.teaching import recogniser, voices
from jaxspeech.text import phones

RATE, PHONE = 16_000, 1920
SIZES = RecogniserHParams(32, (1,), 32, 1, 1, 8, 32)
ROOMS = augment.AugmentHParams(noise_prob=0.7, reverb_prob=0.3, colour_db=5, gain_db=15)


def chord(number):
    time = np.arange(PHONE) / RATE
    hertz = 250 + 170 * (number % 7), 1600 * 1.17 ** (number // 7)
    return sum(np.sin(2 * np.pi * x * time) for x in hertz) * np.hanning(PHONE) * 5000


def sound(numbers):
    return np.concatenate([chord(n) if n else np.zeros(PHONE) for n in numbers]).astype(np.int16)


def say(text):
    return sound(phones.numbers(voices.pronounce(text)))


def batch(rng):
    """Two seconds of chords with pauses, and each one's number at its last frame."""
    numbers = rng.integers(1, len(phones.PHONES), (8, 16)) * (rng.random((8, 4)) < 0.8).repeat(4, axis=1)
    audio, labels = np.zeros((8, 32_000), np.float32), np.zeros((8, 50), np.int32)
    for row, own in enumerate(numbers):
        shift = rng.integers(2 * 640 - 1)
        audio[row, shift:][: 16 * PHONE] = sound(own) / 32768
        labels[row, 2 + round(shift / 640) :: 3][:16] = own
    return audio, labels, rng.normal(0, 0.1, audio.shape).astype(np.float32)


@functools.cache
def recognisers():
    quick, careful, rng = QuickRecogniser(SIZES), CarefulRecogniser(SIZES), np.random.default_rng(0)
    optimizer, memory = optax.adam(optax.cosine_decay_schedule(1e-2, 250)), quick.initial_memory(8)

    @jax.jit
    def start(key, audio):
        variables = quick.init(key, audio, memory), careful.init(key, audio)
        return variables, optimizer.init(variables)

    @jax.jit
    def step(variables, state, audio, labels, noise, seed):
        audio = augment.change_waveform(audio, ROOMS, RATE, key=jax.random.key(seed), noise=noise)

        def loss(own):
            heard = quick.apply(own[0], audio, memory)[0], careful.apply(own[1], audio)
            return sum(
                optax.softmax_cross_entropy_with_integer_labels(x.logits, labels).mean() for x in heard
            )

        updates, state = optimizer.update(jax.grad(loss)(variables), state)
        return optax.apply_updates(variables, updates), state

    variables, state = start(jax.random.key(0), batch(rng)[0])
    for seed in range(250):
        variables, state = step(variables, state, *batch(rng), seed)
    return recogniser.Recognisers(SIZES, *variables)


def stand_in(monkeypatch):
    """Also cuts the work down."""
    from jaxspeech.teaching import fitting, lesson, lexicon, other_sound

    monkeypatch.setattr(voices, "load", lambda voice: None)
    monkeypatch.setattr(voices, "say", lambda ipa, voice, rng: sound(phones.numbers(ipa)))
    monkeypatch.setattr(recogniser, "load", recognisers)
    monkeypatch.setattr(
        other_sound, "shipped", lambda: [sound(np.random.default_rng(0).integers(41, size=500))]
    )
    monkeypatch.setattr(lexicon, "words", lambda: ["commuter", "likes", "shop", "say"])
    monkeypatch.setattr(lesson, "_at_another_pitch", lambda samples, rng: samples)
    monkeypatch.setattr(fitting, "_STEPS", 100)
    for name in ("_SAID", "_NEAR_MISSES", "_TAKES", "_HALVES"):
        monkeypatch.setattr(lesson, name, 24)
