"""`teach`: from typed phrases, and any recordings of them, to a run that detects them."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxspeech import console, storage
from jaxspeech.data.keywords.hparams import SILENCE, UNKNOWN
from jaxspeech.data.order import generator
from jaxspeech.errors import UserError, abridged, require_extra
from jaxspeech.models.phone_recogniser import RecogniserHParams
from jaxspeech.models.phrase_spotter import PhraseHParams
from jaxspeech.parallel.devices import cache_compilations
from jaxspeech.runs.configuring import configure
from jaxspeech.runs.folder import RunFolder
from jaxspeech.runs.opened import Opened, write_run
from jaxspeech.runs.run import Run, as_run, opened
from jaxspeech.storage import PathLike
from jaxspeech.tasks.keywords.task import Classification
from jaxspeech.tasks.keywords.verdicts import Verdict
from jaxspeech.teaching import folder, judging, lesson, matching, phrases, recogniser, takes
from jaxspeech.teaching.matching import Chains
from jaxspeech.teaching.other_sound import OtherSound
from jaxspeech.teaching.scenes import Stage
from jaxspeech.training.state import flatten

log = logging.getLogger(__name__)

_SET = "phrase_spotter_taught"
_THRESHOLD = 0.5
"""Each phrase's bar is set so that this is its threshold."""


class Taught(NamedTuple):
    """One phrase's part of a run."""

    phrase: phrases.Phrase
    chains: Chains
    verdict: Verdict


def teach(
    phrases: str | Sequence[str],
    *,
    output_dir: PathLike,
    data_dir: PathLike | None = None,
    keep: Run | PathLike | None = None,
    random_seed: int = 0,
) -> Run:
    """Makes a detector for English phrases of up to three seconds, and logs what to expect of each.

    It learns from synthesised voices, and from any recordings that you give. The first call downloads
    Whisper tiny and the voices. The run then needs neither.

        detector = jaxspeech.teach(["lights on", "lights off"], output_dir="lights").detector()

    Args:
      phrases: What to listen for, spelt as it sounds. An event's label is the phrase as it is given here.
      output_dir: The new run folder.
      data_dir: A folder with one for each phrase that has recordings. Beside those, `_negatives_` may hold
        other speech and false alarms, and `_background_noise_` the sound of your room.
      keep: An earlier run, whose words the new one hears too. A phrase that is given again is taught anew.
      random_seed: Decides the examples, except for the voices' own variation.

    Returns:
      The run. Its `detector()` listens, and its `export` writes ONNX.

    Raises:
      UserError: A phrase or a recording is at fault, or a phrase would not be heard. Nothing is written.
    """
    console.show_logs()
    cache_compilations()
    if not 0 <= random_seed < 2**32:
        raise UserError(f"random_seed must be from 0 to {2**32 - 1}, not {random_seed}")
    output = RunFolder(output_dir)
    output.refuse_existing_run()
    storage.check_writable(output.path)
    _Teaching(phrases, data_dir, keep and opened(as_run(keep)), random_seed).write(output)
    return Run(output.path)


class _Teaching:
    """Making one checks the phrases and finds the takes. `write` does the rest."""

    def __init__(
        self, typed: str | Sequence[str], data_dir: PathLike | None, earlier: Any, seed: int
    ) -> None:
        labels = phrases.labels_of(typed)
        self._kept, respelt = _kept_from(earlier, labels) if earlier else ([], [])
        require_extra("teach", "piper", "huggingface_hub", "tokenizers")
        new, old = list(map(phrases.pronounced, [*labels, *respelt])), [each.phrase for each in self._kept]
        phrases.check_distinct([*old, *new])
        given = folder.Recordings()
        if data_dir is not None:
            given = folder.read(storage.absolute(data_dir), [x.label for x in new], [x.label for x in old])
        recordings = [takes.read(given.takes.get(phrase.label, {})) for phrase in new]
        self._other, self._seed = OtherSound(given), seed
        is_taught = earlier and earlier.config.hparams_set == _SET
        self._ears = _recognisers_of(earlier) if is_taught else recogniser.load()
        self._least_window = earlier.config.hparams[PhraseHParams].window_samples if self._kept else 0
        self._found = [takes.find(*pair, self._ears) for pair in zip(new, recordings, strict=True)]
        phrases.check_distinct([*old, *(found.phrase for found in self._found)])

    def write(self, output: RunFolder) -> None:
        window, taught = self._learn()
        chains = matching.joined([each.chains for each in taught])
        sizes = {**vars(self._ears.hparams), "states": matching.matcher_for(chains.quick).states}
        labels = [each.phrase.label for each in taught]
        hparams = {**sizes, "window_samples": window, "words": labels}
        config = configure("keywords", None, _SET, hparams, random_seed=self._seed)
        assets = {"labels": [*labels, SILENCE, UNKNOWN], "teaching": [vars(each.verdict) for each in taught]}
        stages = {"recogniser": self._ears.variables["quick"], "matcher": chains.quick}
        stages |= {"verifier.recogniser": self._ears.variables["careful"], "verifier.matcher": chains.careful}
        arrays = {
            f"variables.{collection}.{stage}.{name}": np.asarray(array)
            for stage, variables in stages.items()
            for collection, tree in variables.items()
            for name, array in flatten(tree).items()
        }
        write_run(
            output,
            config,
            assets,
            arrays | {"step": np.zeros((), np.int32)},
            {"threshold": _THRESHOLD, "step": 0},
        )
        for each in taught:
            log.info("%s", each.verdict.as_text())
        log.info("wrote the detector to %s", output.path)

    def _learn(self) -> tuple[int, list[Taught]]:
        rng = generator(self._seed, "teach")
        every = [x.phrase for x in self._kept] + [x.phrase for x in self._found]
        effort = max(len(self._found) ** -0.8, 0.2)  # Several phrases still take only minutes.
        log.info(
            "synthesising %s, and what sounds alike", abridged(repr(x.phrase.label) for x in self._found)
        )
        spoken = [
            lesson.speak(x.phrase, [y for y in every if y is not x.phrase], effort, rng) for x in self._found
        ]
        window = max(self._least_window, *map(lesson.window_for, spoken, self._found))
        stage = Stage(self._ears, window, self._other.noises, self._other.talkers, rng)
        log.info("listening to other sound")
        other, trials = self._other.heard_by(self._ears), []
        for found, clips in zip(self._found, spoken, strict=True):
            log.info("learning %r", found.phrase.label)
            trained, held = lesson.examples(clips, found.takes, stage, effort, rng)
            chains = lesson.learn(found.phrase, trained, other, stage, rng)
            trials.append(judging.Trial(found, chains, held, other, stage))
        rivals = matching.joined([*(x.chains for x in self._kept), *(trial.chains for trial in trials)])
        labels = [phrase.label for phrase in every]
        return window, [*self._kept, *(Taught(x.phrase, x.chains, x.verdict(rivals, labels)) for x in trials)]


def _kept_from(earlier: Opened, labels: Sequence[str]) -> tuple[list[Taught], list[str]]:
    """A taught run's phrases that are not given again; or any other keyword run's words, to teach anew."""
    if earlier.config.task is not Classification:
        raise UserError(f"{earlier.name} is a run of {earlier.config.problem}, which has no words to keep")
    words = [x for x in earlier.assets["labels"] if x not in (SILENCE, UNKNOWN, *labels)]
    if earlier.config.hparams_set != _SET:
        log.info("%s is not from `teach`, so these are taught anew: %s", earlier.name, abridged(words, 12))
        return [], words
    variables = earlier.on_host()
    whole = Chains(_part(variables, "matcher"), _part(_part(variables, "verifier"), "matcher"))
    verdicts = [Verdict(**stored) for stored in earlier.assets["teaching"]]
    every = (
        Taught(phrases.Phrase(x.label, (x.sounds,)), matching.one_of(whole, n), x)
        for n, x in enumerate(verdicts)
    )
    return [each for each in every if each.phrase.label in words], []


def _recognisers_of(taught: Opened) -> recogniser.Recognisers:
    """A kept chain was fitted to its run's own recognisers, whichever ship now."""
    variables, sizes = taught.on_host(), vars(taught.config.hparams[PhraseHParams])
    hparams = RecogniserHParams(**{name: sizes[name] for name in vars(RecogniserHParams())})
    return recogniser.Recognisers(
        hparams, _part(variables, "recogniser"), _part(_part(variables, "verifier"), "recogniser")
    )


def _part(variables: Any, name: str) -> Any:
    """A submodule's variables."""
    return {collection: tree[name] for collection, tree in variables.items() if name in tree}
