"""The process's peak memory. Both frameworks' steps use it, so it imports neither."""

import pathlib
import re
import resource


def peak_resident_mb() -> int:
    """With the libraries and the compiler. On Linux, `getrusage` would count the parent's peak too."""
    status = pathlib.Path("/proc/self/status")
    if status.exists() and (found := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return int(found[1]) >> 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 20  # Bytes, on macOS.
