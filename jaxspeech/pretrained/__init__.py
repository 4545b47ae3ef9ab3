"""What ships in the package: a keyword model's run folder, and some synthesised speech."""

import logging
import os

from etils import epath

from jaxspeech.storage import PathLike

log = logging.getLogger(__name__)

NAME = "pretrained"
FOLDER = epath.Path(__file__).parent / "run"
SPEECH = epath.Path(__file__).parent / "speech"


def resolve(path: PathLike) -> PathLike:
    """The shipped run for the bare name, and any other path as it is."""
    if not (isinstance(path, str) and path == NAME):
        return path
    if os.path.exists(os.path.join(NAME, "config.json")):
        log.warning("%r is the model in the package; write ./%s for the run of that name here", NAME, NAME)
    return FOLDER
