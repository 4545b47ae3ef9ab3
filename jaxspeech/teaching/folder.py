"""Sorting the user's recordings: a folder of takes for each phrase, and sound that has no phrase."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from etils import epath

from jaxspeech.audio import folders
from jaxspeech.data.recordings.corpus import NEGATIVES, NOISE, plain_name
from jaxspeech.errors import MissingDataError, UserError, abridged

log = logging.getLogger(__name__)


class Recordings(NamedTuple):
    """Files by their names below the data's folder. `noise` is also mixed into the examples."""

    takes: dict[str, dict[str, epath.Path]] = {}
    negatives: dict[str, epath.Path] = {}
    noise: dict[str, epath.Path] = {}


def read(data_dir: epath.Path, labels: Sequence[str], kept: Sequence[str]) -> Recordings:
    """Refuses any audio that would not be used. The folders of `kept` phrases have been used before."""
    if not data_dir.is_dir():
        raise MissingDataError(f"the data folder {data_dir} does not exist, or is not a folder")
    found = Recordings({label: {} for label in labels}, {}, {})
    places: dict[str, dict[str, epath.Path]] = {plain_name(label): {} for label in kept}
    places |= {plain_name(label): found.takes[label] for label in labels}
    places |= {NEGATIVES: found.negatives, NOISE: found.noise}
    strangers, names = set(), folders.find(data_dir)
    for name in names:
        top, inside, _ = name.partition("/")
        if inside and (key := top if top in places else plain_name(top)) in places:
            places[key][name] = data_dir / name
        else:
            strangers.add(top + inside)
    wanted = abridged((f"{label}/" for label in labels), separator=" or ")
    layout = f"put takes in {wanted}, and other sound in {NEGATIVES}/"
    if strangers:
        verb = "matches" if len(strangers) == 1 else "match"
        raise UserError(f"in {data_dir}, {abridged(sorted(strangers))} {verb} no phrase; {layout}")
    if not names:
        raise MissingDataError(f"{data_dir} has no audio files; {layout}")
    for label in (label for label in kept if places[plain_name(label)]):
        log.info("%r is kept as it was, so its takes are not used; name it again to teach it anew", label)
    present = {plain_name(child.name) for child in data_dir.iterdir() if child.is_dir()}
    for label in (label for label in labels if not found.takes[label]):
        if plain_name(label) in present:
            raise MissingDataError(
                f"the folder of {label!r} in {data_dir} has no audio files; add takes, or remove it"
            )
        log.info("%s has no folder for %r, so that is taught from its spelling", data_dir, label)
    return found
