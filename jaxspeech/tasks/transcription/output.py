"""Where transcripts go: to a stream as they are heard, or to a file for each recording."""

import collections
import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Sequence

from etils import epath

from jaxspeech import storage
from jaxspeech.audio import folders
from jaxspeech.errors import UserError, abridged
from jaxspeech.parallel import hosts
from jaxspeech.storage import PathLike
from jaxspeech.tasks.transcription import transcript
from jaxspeech.tasks.transcription.draft import Draft
from jaxspeech.tasks.transcription.transcript import FORMATS, Transcript


def recordings(paths: Sequence[str]) -> list[str]:
    """The files that a command line names, itself or through their folders."""
    if not paths:
        raise UserError("name the audio files or folders to transcribe")
    return [name for path in paths for name in folders.search(path)]


def writer(names: Sequence[str], format: str, output_dir: PathLike | None) -> Callable[[Draft], None]:
    """What to give each draft to. It refuses now whatever would fail after the work was done."""
    transcript.header(format)
    if output_dir:
        return functools.partial(_save, _places(names, storage.absolute(output_dir), FORMATS[format]))
    if format in ("srt", "vtt") and len(names) > 1:
        raise UserError(f"subtitles are for one recording, and there are {len(names)}; give --output_dir")
    return _Printer(format)


def _places(names: Sequence[str], folder: epath.Path, suffix: str) -> dict[str | None, epath.Path]:
    """Each recording's file. The folders that tell the recordings apart are kept."""
    whole = {name: os.path.abspath(name) for name in names}
    common = os.path.commonpath(map(os.path.dirname, whole.values()))
    stems = {name: os.path.splitext(os.path.relpath(path, common))[0] for name, path in whole.items()}
    places = {name: folder / (stem + suffix) for name, stem in stems.items()}
    counts = collections.Counter(places[name] for name in names)
    if shared := [name for name in names if counts[places[name]] > 1]:
        raise UserError(
            f"{abridged(shared)} would be written to the same file; rename them, or take one at a time"
        )
    if taken := [place for place in places.values() if place.exists()]:
        raise UserError(
            f"{abridged(taken, 3)} would be overwritten; move that, or choose another --output_dir"
        )
    storage.make_folder(folder)
    return dict(places.items())


def _save(places: dict[str | None, epath.Path], draft: Draft) -> None:
    if isinstance(draft.result, Transcript) and hosts.is_chief():
        storage.make_folder(places[draft.name].parent)
        draft.result.save(places[draft.name])


@dataclasses.dataclass
class _Printer:
    """Prints what is new in a draft. On a terminal, text has a line for each segment."""

    format: str
    _draft: Draft | None = None
    _printed: int = 0

    def __call__(self, draft: Draft) -> None:
        pieces, by_line = [], self.format == "text" and sys.stdout.isatty()
        if draft is not self._draft:
            self._draft, self._printed = draft, 0
            pieces.append(transcript.header(self.format))
        for index in range(self._printed, len(draft.segments)):
            piece = transcript.piece(self.format, draft.segments, index)
            pieces.append(f"{piece.lstrip()}\n" if by_line else piece)
        self._printed = len(draft.segments)
        if isinstance(draft.result, Transcript):
            pieces.append(transcript.footer(self.format, draft.result))
        elif draft.result and self.format == "text":  # The lines stay in step with the files.
            pieces.append("\n")
        print("".join(pieces), end="", flush=True)
