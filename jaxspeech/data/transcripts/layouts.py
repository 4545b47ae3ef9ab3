"""Finding recordings and their transcripts: in LibriSpeech's layout, in Common Voice's, or in tables."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from etils import epath

from jaxspeech import storage
from jaxspeech.audio import folders
from jaxspeech.data import split_files
from jaxspeech.data.batches import Split
from jaxspeech.data.recordings.corpus import speaker_of
from jaxspeech.data.transcripts.hparams import TranscriptHParams
from jaxspeech.errors import MissingDataError, UserError, abridged
from jaxspeech.text import records
from jaxspeech.text.reading import normalise, read_lines

log = logging.getLogger(__name__)

_AUDIO = "path audio file file_name filename audio_filepath audio_path file_path wav_filename".split()
_TEXT = "text sentence transcript transcription".split()
_OPTIONAL = {
    "speaker": ("speaker", "speaker_id", "client_id"),
    "language": ("language", "locale"),
    "start": ("start", "start_time", "offset"),
    "end": ("end", "end_time"),
    "duration": ("duration",),
}
_COMMON_VOICE: Mapping[str, Split] = {"train.tsv": "train", "dev.tsv": "valid", "test.tsv": "test"}
_LIBRISPEECH = ".trans.txt"


class Utterance(NamedTuple):
    """A recording, or its `part` between two times in seconds. `place` is where its transcript stands."""

    path: str
    text: str
    place: str
    split: Split | None
    speaker: str | None = None
    language: str | None = None
    part: tuple[float, float | None] = 0, None


def read(data_dir: epath.Path, hparams: TranscriptHParams) -> list[Utterance]:
    """Every utterance of a table or a folder. Refuses any whose recording is missing."""
    if not data_dir.exists():
        raise MissingDataError(f"{data_dir} does not exist")
    utterances = list(_in_folder(data_dir, hparams) if data_dir.is_dir() else _table(data_dir, None, hparams))
    if absent := [f"{x.path} ({x.place})" for x in utterances if not _is_file(x.path)]:
        raise UserError(f"{len(absent)} recording(s) cannot be found: {abridged(absent, 3)}")
    return utterances


def _in_folder(folder: epath.Path, hparams: TranscriptHParams) -> Iterator[Utterance]:
    if (folder / "clips").is_dir() and (folder / "validated.tsv").exists():
        # Its other tables repeat these rows, or have those that its listeners did not accept.
        splits = {name: split for name, split in _COMMON_VOICE.items() if (folder / name).exists()}
        for name in splits if "train.tsv" in splits else ["validated.tsv"]:
            log.info("reading %s as Common Voice", folder / name)
            yield from _table(folder / name, splits.get(name), hparams)
        return
    names = [name for name in folders.walk(folder) if not _is_in_run(folder, name)]
    if chapters := [name for name in names if name.endswith(_LIBRISPEECH)]:
        utterances = [each for name in chapters for each in _chapter(folder, name)]
    elif tables := [name for name in names if records.table_format(name)]:
        told = split_files.conventional_splits(tables)
        split_files.assign_splits(folder, told)
        log.info("reading %s in %s", abridged(tables, 10), folder)
        utterances = [each for name in tables for each in _table(folder / name, told[name], hparams)]
    else:
        raise MissingDataError(
            f"found no transcripts in {folder}. Give a LibriSpeech or Common Voice folder, "
            "or a CSV or JSON Lines file with the columns path and text"
        )
    named = {x.path for x in utterances}
    recordings = (name for name in names if os.path.splitext(name)[1].lower() in folders.SUFFIXES)
    if unnamed := [name for name in recordings if str(folder / name) not in named]:
        log.warning("%d recording(s) in %s have no transcript: %s", len(unnamed), folder, abridged(unnamed))
    yield from utterances


def _is_in_run(folder: epath.Path, name: str) -> bool:
    """Whether a table is a file of a run or an export that is kept beside the data."""
    parents = name.split("/")[:-1] if records.table_format(name) else []
    return any(split_files.is_run(folder.joinpath(*parents[: n + 1])) for n in range(len(parents)))


def _chapter(folder: epath.Path, name: str) -> Iterator[Utterance]:
    """LibriSpeech is written in capitals, which Whisper would learn to shout in."""
    path, split = folder / name, split_files.split_of("/".join(name.split("/")[:-3]))
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            stem, _, text = line.strip().partition(" ")
            copies = [
                path.parent / f"{stem}{suffix}" for suffix in (".flac", ".wav", ".ogg", ".opus", ".mp3")
            ]
            audio = next((x for x in copies if x.exists()), copies[0])
            yield Utterance(
                str(audio), text.lower(), f"{path}, line {number}", split, stem.partition("-")[0], "en"
            )


def _table(path: epath.Path, split: Split | None, hparams: TranscriptHParams) -> Iterator[Utterance]:
    split_files.refuse_archive(path)
    if not records.table_format(path):
        raise UserError(f"{path} is no table; give a CSV, TSV, JSON Lines or Parquet file of paths and texts")
    needed = {
        "audio_column": _choices(hparams.audio_column, _AUDIO),
        "text_column": _choices(hparams.text_column, _TEXT),
    }
    clips = path.parent / "clips"
    for place, row in records.read_columns(path, needed, _OPTIONAL):
        where, name = f"{path}, {place}", row["audio_column"].strip()
        if not name:
            raise UserError(f"{where}, names no recording")
        if storage.is_remote(name) and not storage.is_remote(path):
            raise UserError(f"{where}, names {name}, but a local table must name local files; download it")
        name = name.replace("\\", "/")
        audio = name if storage.is_remote(name) else str(path.parent / os.path.normpath(name))
        audio = str(clips / name) if not _is_file(audio) and _is_file(str(clips / name)) else audio
        speaker, language = (row.get(role, "").strip() or None for role in ("speaker", "language"))
        text = " ".join(normalise(row["text_column"]).split())
        yield Utterance(audio, text, where, split, speaker or speaker_of(name), language, _part(row, where))


def _choices(given: str | None, usual: Sequence[str]) -> Sequence[str]:
    return [given] if given else usual


def _part(row: Mapping[str, str], where: str) -> tuple[float, float | None]:
    """A duration without a start only describes the file."""
    start, end, duration = (row.get(name, "").strip() for name in ("start", "end", "duration"))
    try:
        first = float(start or 0)
        last = float(end) if end else first + float(duration) if start and duration else None
    except ValueError:
        raise UserError(f"{where}, has a start, end or duration that is no number of seconds") from None
    if not 0 <= first < (last if last is not None else first + 1) < 1e9:
        raise UserError(f"{where}, must have a start of at least 0, and an end that is later")
    return first, last


def _is_file(path: str) -> bool:
    return storage.as_path(path).exists() if storage.is_remote(path) else os.path.isfile(path)
