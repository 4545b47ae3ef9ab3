"""One timed transcription in a process of its own: `transcribe_once ENGINE MODEL BEAM_SIZE PATH...`.

It prints JSON. The clock starts before the engine is imported, so the times are those that a user waits.
"""

import json
import sys
import time
from collections.abc import Iterator, Sequence

from experiments.benchmarks.memory import peak_resident_mb
from experiments.benchmarks.pytorch.whisper import ENGINES, Engine


def own(name: str, beam_size: int) -> Engine:
    """What `jaxspeech transcribe` does."""
    import jaxspeech
    from jaxspeech.cli.transcribe import program
    from jaxspeech.runs.run import opened

    program.set_up()
    options = {"language": "en", "beam_size": beam_size, "precision": "float32"}
    transcriber, _ = opened(jaxspeech.load(f"hf:{name}")).transcriber(None)

    def transcribe(paths: Sequence[str]) -> Iterator[tuple[int, str]]:
        number = done = 0
        for draft in transcriber.from_files(paths, options):
            yield from ((number, segment.text) for segment in draft.segments[done:])
            number, done = (number + 1, 0) if draft.result else (number, len(draft.segments))

    return transcribe


def main(engine: str, model: str, beam_size: str, *paths: str) -> None:
    start, first, texts = time.perf_counter(), None, [""] * len(paths)
    transcribe = (own if engine.startswith("jaxspeech") else ENGINES[engine])(model, int(beam_size))
    loaded = time.perf_counter() - start
    for number, text in transcribe(paths):
        first, texts[number] = first or time.perf_counter() - start, f"{texts[number]} {text}"
    times = {"loaded": loaded, "first_word": first, "seconds": time.perf_counter() - start}
    print(json.dumps({**times, "peak_mb": peak_resident_mb(), "texts": texts}))


if __name__ == "__main__":
    main(*sys.argv[1:])
