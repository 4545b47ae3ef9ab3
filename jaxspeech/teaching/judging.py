"""Setting a phrase's bars on audio that it was not fitted to, and saying what to expect of it."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxspeech.errors import UserError
from jaxspeech.models.phone_recogniser import Phones
from jaxspeech.tasks.keywords.verdicts import Verdict
from jaxspeech.teaching import matching, other_sound, takes
from jaxspeech.teaching.lesson import Examples
from jaxspeech.teaching.matching import Chains
from jaxspeech.teaching.other_sound import Part, Suspect
from jaxspeech.teaching.scenes import Heard, Stage

_RANK = 5
"""Minutes of sound cannot show one false alarm in ten hours, so that is extrapolated from this rank."""
_TAIL = 1.0
"""Above that score, alarms get rarer by a factor of e for each rise of this size."""
_REAL_SPEECH = 2.0
"""An allowance for real speech, which may score higher than synthesised speech."""
_PER_HOUR = 0.1
"""The bar is never so low that more false alarms than these are expected."""
_WITH_TAKES, _WITHOUT_TAKES = 0.62, 0.52
"""Otherwise the bar lies this share of the way from the near misses' median score up to the phrase's. It is
lower without takes, since people score worse than the synthesised voices."""
_ENOUGH_TAKES = 3
"""With fewer held out, they say too little about other people."""
_HIGHEST = 0.75
"""The share to which negatives and rival phrases can raise it. A negative above that may hold the phrase."""
_AWAKE = 0.04
"""The share of the frames in speech that may wake the careful stage."""
_LEAST_RECALL, _GOOD_RECALL = 0.5, 0.8


def _bar(scores: Callable[[Sequence[Phones]], np.ndarray], held: Examples, unwanted: list[float]) -> float:
    """A score between those of the near misses and of the phrase, and if possible above the `unwanted`."""
    own_median = min(np.median(scores(x.careful)) for x in (held.said, held.takes) if x.careful)
    shares = _WITH_TAKES if held.take_count >= _ENOUGH_TAKES else _WITHOUT_TAKES, _HIGHEST
    rivals = [np.quantile(scores(held.rivals.careful), 0.9)] if held.rivals.careful else []
    limits = np.interp(shares, [0, 1], [np.median(scores(held.near_misses.careful)), own_median])
    return float(np.clip(max([*unwanted, *rivals], default=-math.inf), *limits))


class Trial:
    """A fitted phrase on its held-out audio.

    Attributes:
      chains: With 0 as the score that wakes the careful stage, and as the one that fires.
    """

    def __init__(
        self, found: takes.Found, chains: Chains, held: Examples, other: Sequence[Part], stage: Stage
    ) -> None:
        self.phrase, self._found, self._held = found.phrase, found, held
        speech, own, learnt = (
            other_sound.select(other, held_out=held_out, own=own)
            for held_out, own in ((True, False), (True, True), (False, True))
        )
        self._minutes = {"synthesised": other_sound.minutes(speech), "own": other_sound.minutes(own)}

        def scores(examples: Sequence[Phones]) -> np.ndarray:
            return matching.best_scores(chains.careful, examples)[:, 0]

        def verified(parts: Sequence[Part]) -> list[tuple[float, Suspect]]:
            suspects = other_sound.suspects(parts, chains.quick, stage.window)
            return list(
                zip(scores(stage.verify([x.window for x in suspects])).tolist(), suspects, strict=True)
            )

        ranked = sorted(score for score, _ in verified(speech))[-_RANK]
        once_an_hour = ranked + _REAL_SPEECH + _TAIL * math.log(_RANK * 60 / self._minutes["synthesised"])
        in_own, in_learnt = verified(own), verified(learnt)
        bar = _bar(scores, held, [score + _TAIL for score, _ in in_own + in_learnt])
        bar = max(bar, once_an_hour - _TAIL * math.log(_PER_HOUR))

        frames = np.concatenate([matching.trace(chains.quick, part.quick)[0] for part in speech])
        wake = np.quantile(frames, 1 - _AWAKE)
        self.chains = Chains(matching.lowered(chains.quick, wake), matching.lowered(chains.careful, bar))
        self._alarms = [suspect for score, suspect in in_own + in_learnt if score > bar]
        heard = sum(score > bar for score, _ in in_own) * 60 / (self._minutes["own"] or 1)
        self._per_hour = max(math.exp((once_an_hour - bar) / _TAIL), heard)

    def verdict(self, every: Chains, labels: Sequence[str]) -> Verdict:
        """Scores the phrase among `every` one of the run. Refuses a phrase that would seldom be heard."""
        label, index = self.phrase.label, labels.index(self.phrase.label)

        def winners(heard: Heard) -> np.ndarray:
            """The phrase that fires for each example, or -1."""
            quick, careful = map(matching.best_scores, every, heard)
            return np.where((quick.max(1) > 0) & (careful.max(1) > 0), careful.argmax(1), -1)

        said, real, warnings = winners(self._held.said), winners(self._held.takes), list(self._warnings())
        missed = np.array([n for n in (*said, *real) if n != index], int)
        if (recall := 1 - len(missed) / (len(said) + len(real))) < _GOOD_RECALL:
            cause = "it is too like ordinary speech; choose a longer or rarer phrase, or give more takes"
            if np.mean(missed >= 0) > 0.5:
                rival = labels[int(np.bincount(missed[missed >= 0]).argmax())]
                cause = f"it is taken for {rival!r}; change one of them"
            if recall < _LEAST_RECALL:
                raise UserError(f"{label!r} would seldom be heard ({recall:.0%} of the time): {cause}")
            warnings.append(f"it will often be missed: {cause}")
        return Verdict(
            label=label,
            sounds=self.phrase.sounds[0],
            synthesised_recall=float(np.mean(said == index)),
            recall=float(np.mean(real == index)) if len(real) else None,
            held_out_takes=self._held.take_count,
            near_misses=float(np.mean(winners(self._held.near_misses) == index)),
            false_alarms_per_hour=self._per_hour,
            minutes=self._minutes,
            files=self._found.files,
            warnings=warnings,
        )

    def _warnings(self) -> Iterator[str]:
        for name in (name for name, about in self._found.files.items() if not about["used"]):
            yield f"nothing in {name} sounds like the phrase, so it was not used"
        for alarm in list({alarm.file: alarm for alarm in self._alarms}.values())[:5]:
            yield f"it fires at {alarm.seconds:.1f} s of {alarm.file}; is the phrase said there?"
        if self.phrase.is_short:
            yield "it is so short that it counts only between pauses; a longer phrase is heard better"
        if self._found.is_respelt:
            yield "your takes do not sound like its spelling, so it listens for what they say"
