"""The `transcribe` problem: batches of windows, with the tokens that Whisper should write for each."""

import functools
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath

from jaxspeech.audio import synthesis
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.config.hparams import HParams
from jaxspeech.data import in_memory, order
from jaxspeech.data.base import Batches, Example, FileParts, Problem, lazy_batches
from jaxspeech.data.batches import Assets, BatchHParams, Split
from jaxspeech.data.transcripts import layouts
from jaxspeech.data.transcripts.corpus import Transcripts
from jaxspeech.data.transcripts.hparams import SpeechHParams, TranscriptHParams, window_of
from jaxspeech.data.transcripts.layouts import Utterance
from jaxspeech.errors import UserError, abridged, require_extra
from jaxspeech.ops.padding import round_up
from jaxspeech.parallel.rows import Batch
from jaxspeech.text.whisper_tokens import WhisperTokenizer

log = logging.getLogger(__name__)


class Transcribe(Problem):
    """Batches hold `samples` and their `length`, and the tokens as `previous`, `targets` and `weight`."""

    groups = (TranscriptHParams, SpeechHParams, BatchHParams)

    @classmethod
    def stand_in_assets(cls, hparams: HParams) -> Assets:
        return {}

    @classmethod
    def as_files(cls, hparams: HParams, examples: Sequence[Any], split: str | None) -> FileParts:
        own = hparams[TranscriptHParams]
        columns = own.audio_column or "audio", own.text_column or "text"
        pairs = list(in_memory.fields(examples, *columns))
        clips = in_memory.as_audio_files(((clip, "clips") for clip, _ in pairs), split, SAMPLE_RATE)
        for number, ((name, content), (_, text)) in enumerate(zip(clips, pairs, strict=True)):
            if not isinstance(text, str):
                raise UserError(f"example {number} has {type(text).__name__} where its transcript should be")
            yield name, content
            row = dict(zip(columns, (name, text), strict=True))
            yield f"{split or 'examples'}.jsonl", f"{json.dumps(row)}\n".encode()

    def __init__(self, hparams: HParams, data_dir: epath.Path, assets: Assets | None = None) -> None:
        if not assets:
            raise UserError(
                "transcribe fine-tunes a trained model; "
                "name one, as in --warm_start_from=hf:openai/whisper-base"
            )
        require_extra("whisper", "jiwer", "whisper_normalizer")  # Now, and not at the first evaluation.
        self.assets, self._hparams, self._data_dir = assets, hparams, data_dir
        self._sizes, self._tokenizer = window_of(hparams), WhisperTokenizer(assets)
        self._utterances = layouts.read(data_dir, hparams[TranscriptHParams])
        empty = [x.place for x in self._utterances if not x.text]
        if empty and not hparams[TranscriptHParams].empty_is_silence:
            raise UserError(
                f"{len(empty)} transcript(s) are empty: {abridged(empty, 3, '; ')}. Fill them in, or "
                "remove the rows; or if nobody speaks in those recordings, give empty_is_silence=true"
            )
        self._languages = list(map(self._language_of, self._utterances))
        self._tokens = list(map(self._tokens_of, self._utterances, self._languages))
        self._corpus = Transcripts(self._utterances, hold_out=hparams[TranscriptHParams].hold_out)
        self.fingerprint, self.protocol = self._corpus.fingerprint, self._corpus.method
        self._fitting = functools.cache(self._find_fitting)

    def _language_of(self, utterance: Utterance) -> str:
        if given := self._hparams[SpeechHParams].language:
            return self._tokenizer.language(given)
        if not utterance.language and self._tokenizer.languages:
            raise UserError(
                f"{utterance.place}, has no language; give the hparam language, as in language=en, "
                "or a column of that name"
            )
        try:
            return self._tokenizer.language(utterance.language or "en")
        except UserError as error:
            cure = "To teach it a new one, give the hparam language with one that is close"
            raise UserError(f"{utterance.place}: {error}. {cure}") from None

    def _tokens_of(self, utterance: Utterance, language: str) -> np.ndarray:
        opening = self._tokenizer.opening(language, self._hparams[SpeechHParams].task)
        text = self._tokenizer.encode(utterance.text)
        return np.array([*opening, *text, self._tokenizer.end] if text else self._no_speech, np.int32)

    @property
    def _no_speech(self) -> list[int]:
        return [self._tokenizer.start, self._tokenizer.no_speech]

    def _find_fitting(self, split: Split) -> np.ndarray:
        """A split's utterances that fit the window. In training the others are refused, unless skipped."""
        members, lengths = self._corpus.members[split], self._corpus.audio.lengths
        sizes, faults = self._sizes, {}
        for n in members:
            if lengths[n] > sizes.window_samples:
                faults[n] = f"{self._utterances[n].place} lasts {lengths[n] / SAMPLE_RATE:.2f} s"
            elif len(self._tokens[n]) > sizes.max_target_positions:
                faults[n] = f"{self._utterances[n].place} has {len(self._tokens[n])} tokens"
        limits = f"{sizes.window_samples // SAMPLE_RATE} s and {sizes.max_target_positions} tokens"
        told = f"{len(faults)} {split} example(s) are too long for the model's window of {limits}: "
        told += abridged(faults.values(), 3, "; ")
        if len(faults) == len(members) > 0:
            raise UserError(f"{told}. Cut them into parts, as the columns start and end can")
        if faults and split == "train" and not self._hparams[TranscriptHParams].skip_too_long:
            raise UserError(f"{told}. Cut them into parts, or give skip_too_long=true to leave them out")
        if faults:
            outcome = "They are left out" if split == "train" else "Only the loss leaves them out"
            log.warning("%s. %s", told, outcome)
        return np.setdiff1d(members, list(faults)).astype(int)

    def train_batches(self, seed: int) -> Batches:
        if not len(members := self._fitting("train")):
            raise UserError(
                f"{self._data_dir} has no training split; give one of its folders or tables alone"
            )
        size, epochs = self._hparams[BatchHParams].batch_size, order.Epochs(members, seed, "utterances")
        width, share = self._width(members), self._hparams[TranscriptHParams].noise_share

        def example(position: int) -> tuple[np.ndarray, Any]:
            noise, spoken = order.deal(range(position, position + 1), [share, 1 - share])
            if spoken:
                return self._example(epochs[np.array(spoken)][0])
            rng = order.generator(seed, "noise", noise.start)
            length = self._corpus.audio.lengths[rng.choice(members)] + SAMPLE_RATE // 10
            sound = synthesis.noise(rng, length, SAMPLE_RATE) * 10 ** rng.uniform(-4, -0.5)
            return sound[: self._sizes.window_samples], self._no_speech

        return lazy_batches(
            lambda step, rows: self._batch([example(step * size + x) for x in rows], width), size
        )

    def _eval_order(self, split: Split) -> np.ndarray:
        """A fixed shuffle, so that the first few batches are a fair sample."""
        return order.generator(0, split).permutation(self._fitting(split))

    def eval_batches(self, split: Split) -> Batches:
        members, size = self._eval_order(split), self._hparams.for_evaluation()[BatchHParams].batch_size
        width = self._width(members)

        def load(index: int, rows: Sequence[int]) -> Batch:
            own = members[index * size : (index + 1) * size]
            return self._batch(
                [self._example(own[x]) if x < len(own) else (np.empty(0), [0]) for x in rows], width
            )

        return lazy_batches(load, size, -(-len(members) // size))

    def references(self, split: Split, max_batches: int | None) -> tuple[list[Example], list[str]]:
        """The examples of a whole split, or of its first batches, and the language of each."""
        members, size = self._corpus.members[split], self._hparams.for_evaluation()[BatchHParams].batch_size
        members = self._eval_order(split)[: max_batches * size] if max_batches else members
        return list(map(self._named, members)), [self._languages[n] for n in members]

    def examples(self, split: Split) -> Iterator[Example]:
        return map(self._named, self._corpus.members[split])

    def overlap(self, split: Split) -> int | None:
        return None if split == "train" else self._corpus.overlap(split)

    def _named(self, index: Any) -> Example:
        path, text, *_ = self._utterances[index]
        return Example(path.rpartition("/")[2], self._corpus.audio[index], text)

    def _example(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self._corpus.audio[index], self._tokens[index]

    def _width(self, members: np.ndarray) -> int:
        longest = max((len(self._tokens[n]) for n in members), default=2)
        return min(round_up(longest - 1, 16), self._sizes.max_target_positions)

    def _batch(self, examples: Sequence[tuple[np.ndarray, Any]], width: int) -> Batch:
        samples = np.zeros((len(examples), self._sizes.window_samples), np.int16)
        previous, targets = np.zeros((2, len(examples), width), np.int32)
        lengths, counts = np.array([(len(audio), len(tokens) - 1) for audio, tokens in examples], np.int32).T
        for row, (audio, tokens) in enumerate(examples):
            samples[row, : lengths[row]] = audio
            previous[row, : counts[row]], targets[row, : counts[row]] = tokens[:-1], tokens[1:]
        # The task and `notimestamps` are given to the model. Learning them would make it forget the others.
        opening = self._tokenizer.opening(self._languages[0], self._hparams[SpeechHParams].task)
        weight = (np.arange(width)[None] < counts[:, None]) & ~np.isin(targets, opening[-2:])
        return {
            "samples": samples,
            "length": lengths,
            "previous": previous,
            "targets": targets,
            "weight": np.float32(weight),
        }
