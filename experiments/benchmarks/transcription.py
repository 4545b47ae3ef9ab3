"""Times transcription beside transformers and faster-whisper, and scores it. Each line printed is JSON.

It takes utterances of up to 30 seconds from a LibriSpeech folder, as short files and joined into one long
file. Each engine has a process of its own, and both sides get the same settings of `malloc`.
`jaxspeech_cold` starts with no compiled programs, and leaves them for the runs that follow.

Example:
  python -m experiments.benchmarks.transcription --data_dir=dev-clean --model=openai/whisper-tiny \\
      --transformers_python=hf/bin/python --faster_whisper_python=fw/bin/python --converted=ct2-tiny
"""

import json
import os
import pathlib
import subprocess
import sys
import tempfile

import numpy as np
from absl.flags import FlagValues

from jaxspeech import storage
from jaxspeech.audio import files
from jaxspeech.audio.sound import Sound
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.cli.program import Program
from jaxspeech.data.transcripts import layouts
from jaxspeech.data.transcripts.hparams import TranscriptHParams
from jaxspeech.data.transcripts.layouts import Utterance
from jaxspeech.tasks.transcription.scoring import error_rates

_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000", "MALLOC_ARENA_MAX": "1"}
_ENGINES = {
    "long": "jaxspeech_cold jaxspeech transformers transformers_pipeline "
    "faster_whisper faster_whisper_batched",
    "short": "jaxspeech transformers faster_whisper",
}


def define_sample(program: Program) -> None:
    program.string("data_dir", None, "A LibriSpeech folder.", required=True)
    program.string("model", "openai/whisper-tiny", "Its name on the Hugging Face Hub.")
    program.integer("count", 100, "Utterances.")
    program.integer("seed", 0, "Chooses them.")
    program.string("transformers_python", None, "A Python that has transformers, PyTorch and soundfile.")


program = Program(__doc__)
define_sample(program)
program.string("faster_whisper_python", None, "A Python that has faster-whisper.")
program.string("converted", None, "The model as `ct2-transformers-converter` writes it, for faster-whisper.")
program.integer("beam_size", 1, "For every engine.")
program.string("cases", "long,short", "Which to run.")
program.define("list", "skip", [], "Engines to leave out.")


def sample(flags: FlagValues) -> list[Utterance]:
    """A random choice, in the corpus's order."""
    every = layouts.read(storage.absolute(flags.data_dir), TranscriptHParams())
    drawn = (
        n
        for n in np.random.default_rng(flags.seed).permutation(len(every))
        if files.rough_seconds(every[n].path) <= 30
    )
    return [every[n] for n in sorted(next(drawn) for _ in range(flags.count))]


def measure(
    flags: FlagValues, engine: str, paths: list[str], references: list[str]
) -> dict[str, float] | None:
    python, model = {
        "jaxspeech": (sys.executable, flags.model),
        "transformers": (flags.transformers_python, flags.model),
        "faster": (flags.faster_whisper_python, flags.converted),
    }[engine.partition("_")[0]]
    if not python or engine in flags.skip:
        return None
    command = [
        python,
        "-m",
        "experiments.benchmarks.transcribe_once",
        engine,
        model,
        str(flags.beam_size),
        *paths,
    ]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=os.environ | _MALLOC)
    found = json.loads(done.stdout.splitlines()[-1])
    scores = error_rates(references, found.pop("texts"), ["en"] * len(paths))
    return {name: round(value, 1) for name, value in found.items()} | {"wer": round(scores["wer"], 4)}


def action(flags: FlagValues, paths: list[str]) -> None:
    utterances = sample(flags)
    paths, references = [x.path for x in utterances], [x.text for x in utterances]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAXSPEECH_CACHE"] = folder
        joined = np.concatenate([files.read(path, SAMPLE_RATE)[:, 0] for path in paths])
        Sound(joined, SAMPLE_RATE).save(long := pathlib.Path(folder, "joined.wav"))
        cases = {"short": (paths, references), "long": ([str(long)], [" ".join(references)])}
        for case in flags.cases.split(","):
            for engine in _ENGINES[case].split():
                if found := measure(flags, engine, *cases[case]):
                    about = {"case": case, "engine": engine, "audio_seconds": len(joined) // SAMPLE_RATE}
                    print(json.dumps(about | found), flush=True)


if __name__ == "__main__":
    sys.exit(program.run(action))
