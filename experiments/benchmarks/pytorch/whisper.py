"""Whisper in transformers and in faster-whisper, for `experiments.benchmarks.transcription` to time.

Each engine is a function of the model and a beam size. It loads the model, and gives a function from
paths to pieces of text, each with the number of its file. All are in float32 and are told the language.
"""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Engine = Callable[[Sequence[str]], Iterator[tuple[int, str]]]
_BATCH, _WINDOW = 8, 30 * 16_000


def transformers_generate(name: str, beam_size: int) -> Engine:
    """Short files in batches of like length, and a long one window after window."""
    import soundfile
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    processor = WhisperProcessor.from_pretrained(name)
    model = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)

    def transcribe(paths: Sequence[str]) -> Iterator[tuple[int, str]]:
        order = sorted(range(len(paths)), key=lambda n: os.path.getsize(paths[n]))
        for batch in (order[start : start + _BATCH] for start in range(0, len(order), _BATCH)):
            audio = [soundfile.read(paths[n], dtype="float32")[0] for n in batch]
            is_long = max(map(len, audio)) > _WINDOW
            whole = {"truncation": False, "padding": "longest"} if is_long else {}
            inputs = processor(
                audio, sampling_rate=16_000, return_tensors="pt", return_attention_mask=True, **whole
            )
            ids = model.generate(**inputs, language="en", num_beams=beam_size, return_timestamps=is_long)
            yield from zip(batch, processor.batch_decode(ids, skip_special_tokens=True), strict=True)

    return transcribe


def transformers_pipeline(name: str, beam_size: int) -> Engine:
    """Overlapping chunks, in batches."""
    import soundfile
    import torch
    from transformers import pipeline

    recognise: Any = pipeline("automatic-speech-recognition", name, dtype=torch.float32, chunk_length_s=30)
    options = {"batch_size": _BATCH, "generate_kwargs": {"language": "en", "num_beams": beam_size}}

    def transcribe(paths: Sequence[str]) -> Iterator[tuple[int, str]]:
        for number, path in enumerate(paths):
            yield number, recognise(soundfile.read(path, dtype="float32")[0], **options)["text"]

    return transcribe


def _faster_whisper(name: str, beam_size: int, *, batched: bool) -> Engine:
    """`name` is a folder that `ct2-transformers-converter` made."""
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    model = WhisperModel(name, "cpu", compute_type="float32", cpu_threads=len(os.sched_getaffinity(0)))
    run = (
        functools.partial(BatchedInferencePipeline(model).transcribe, batch_size=_BATCH)
        if batched
        else model.transcribe
    )

    def transcribe(paths: Sequence[str]) -> Iterator[tuple[int, str]]:
        for number, path in enumerate(paths):
            # Many files are short ones. Without timestamps and retries it does the least work on those.
            least = {"without_timestamps": True, "temperature": 0} if len(paths) > 1 else {}
            segments, _ = run(path, language="en", beam_size=beam_size, **least)
            yield from ((number, segment.text) for segment in segments)

    return transcribe


ENGINES: dict[str, Callable[[str, int], Engine]] = {
    "transformers": transformers_generate,
    "transformers_pipeline": transformers_pipeline,
    "faster_whisper": functools.partial(_faster_whisper, batched=False),
    "faster_whisper_batched": functools.partial(_faster_whisper, batched=True),
}
