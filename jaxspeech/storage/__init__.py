"""Files on a disk or in a bucket: their paths, writes that survive a crash, and the local cache."""

# ruff: noqa: F401
from jaxspeech.storage.cache import cache_root, cached, cached_bytes, cached_json
from jaxspeech.storage.containment import check_contained, is_plain_name
from jaxspeech.storage.paths import (
    TFDS,
    PathLike,
    absolute,
    as_path,
    digest,
    is_remote,
    local_copy,
    read_json,
    refresh,
    sha256,
    size,
    stamps,
)
from jaxspeech.storage.writing import (
    Staged,
    UnwritableError,
    cause,
    check_writable,
    is_partial,
    lock,
    make_folder,
    sync,
    sync_tree,
    write_atomically,
    write_json,
    write_together,
)
