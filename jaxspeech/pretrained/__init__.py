"""What ships in the package: a keyword model's run folder, the speech finder, and some synthesised speech."""

import os

from etils import epath

from jaxspeech.errors import UserError
from jaxspeech.storage import PathLike

NAME = "pretrained"
FOLDER = epath.Path(__file__).parent / "run"
SPEECH_FINDER = epath.Path(__file__).parent / "speech_finder.safetensors"
PHONES = epath.Path(__file__).parent / "phones"
DEMO = epath.Path(__file__).parent / "demo"
SPEECH = epath.Path(__file__).parent / "speech"
SPEECH_FINGERPRINT = "1f90874848712222f74936596296f7ba1cce96e0a380431d9b1aea9ee5ba6859"
"""What runs record for that speech at 16 kHz. It is fixed, since Opus decoders differ in their last bits."""


def resolve(path: PathLike) -> PathLike:
    """The shipped run for the bare name, and any other path as it is."""
    if not (isinstance(path, str) and path == NAME):
        return path
    if os.path.exists(os.path.join(NAME, "config.json")):
        raise UserError(
            f"{NAME!r} names both a run here and the model in the package; "
            f"write ./{NAME} for the first, or {FOLDER} for the second"
        )
    return FOLDER
