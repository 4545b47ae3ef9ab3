"""The files of a published model: on the Hugging Face Hub, or in a folder that was saved in its layout."""

import os

from etils import epath

from jaxspeech.errors import UserError, require_extra
from jaxspeech.storage.containment import is_plain_name
from jaxspeech.storage.paths import PathLike, absolute

PREFIX = "hf:"


def is_hub_name(path: PathLike) -> bool:
    return os.fspath(path).startswith(PREFIX)


class ModelFiles:
    """A folder, or `hf:OWNER/NAME` with an optional `@REVISION`. The Hub's client fetches and caches files.

    Attributes:
      name: What to call it in a message.
      folder: Where its files are, once they have been asked for.
    """

    def __init__(self, path: PathLike) -> None:
        self.name, self._repository = os.fspath(path), None
        self.folder = absolute(path)
        if is_hub_name(path):
            self._repository, _, self._revision = self.name.removeprefix(PREFIX).lstrip("/").partition("@")
            self.folder = self.require("config.json").parent
            self._revision = self.folder.name  # A commit, so that the other files need no further requests.

    def find(self, file: str) -> epath.Path | None:
        """The file of that name, if the model has one."""
        if not is_plain_name(file):
            raise UserError(f"{self.name} names {file!r}, which is outside it")
        if self._repository is None:
            return self.folder / file if (self.folder / file).exists() else None
        return _fetch(self.name, self._repository, self._revision, file)

    def require(self, file: str) -> epath.Path:
        if found := self.find(file):
            return found
        raise UserError(f"{self.name} has no {file}")


def download(name: str, file: str) -> epath.Path:
    """One file of `hf:OWNER/NAME`, from the cache if it is there."""
    if found := _fetch(name, name.removeprefix(PREFIX), "", file, is_settled=True):
        return found
    raise UserError(f"{name} has no {file}")


def _fetch(
    name: str, repository: str, revision: str, file: str, is_settled: bool = False
) -> epath.Path | None:
    """If `is_settled`, any cached copy will do, and the Hub is not asked for a newer one."""
    require_extra("whisper", "huggingface_hub")
    from huggingface_hub import _CACHED_NO_EXIST, errors, hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, file, revision=revision or None)
        if cached is _CACHED_NO_EXIST:
            return None
        if cached and is_settled:
            return epath.Path(cached)
        return epath.Path(hf_hub_download(repository, file, revision=revision or None))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.HFValidationError:
        raise UserError(f"{name} is no model's name; write it like hf:openai/whisper-tiny") from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise UserError(
            f"the Hugging Face Hub has no model {name}; check the name, "
            "or if it is private or gated, log in with `hf auth login`"
        ) from None
    except Exception as error:  # The client, its transport and the disk each have errors of their own.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"cannot download {file} of {name}, and it is not in the cache ({cause}). "
            "Check the name and the network, or give a local folder of the model's files"
        ) from None
