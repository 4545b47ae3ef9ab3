"""Times the first and the second start of the SC35 loader on many clips, and watches its heap.

The clips are links to those of a Speech Commands folder, under new names. It needs Linux, and 32 kB
of scratch space for each clip.

Example:
  python -m experiments.benchmarks.loading --data_dir=speech_commands --clips=105829
"""

import itertools
import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import time

from absl.flags import FlagValues

from jaxspeech.cli.program import Program
from jaxspeech.errors import UserError

program = Program(__doc__)
program.string("data_dir", None, "A folder of words.", required=True)
program.integer("clips", 105_829, "How many to load.")

_LOAD = "import jaxspeech, sys; jaxspeech.speech_commands(sys.argv[1], all_classes=True, mfcc=True)[0]"


def start(scratch: pathlib.Path, code: str = _LOAD, *arguments: str) -> dict[str, float]:
    """The seconds of a new process up to its first example, and its peak memory less mapped files."""
    began, before, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    environment = os.environ | {"JAXSPEECH_CACHE": str(scratch / "cache")}
    command = [sys.executable, "-c", code, str(scratch / "data"), *arguments]
    with subprocess.Popen(command, env=environment) as process:
        while process.poll() is None:
            if found := re.search(
                r"RssAnon:\s*(\d+)", pathlib.Path(f"/proc/{process.pid}/status").read_text()
            ):
                peak = max(peak, int(found[1]))
            time.sleep(0.02)
    if process.returncode:
        raise UserError("the loader failed")
    seconds = {"seconds": time.perf_counter() - began, "cpu_seconds": sum(os.times()[2:4]) - before}
    return {name: round(value, 1) for name, value in seconds.items()} | {"heap_mb": peak >> 10}


def action(flags: FlagValues, paths: list[str]) -> None:
    originals = sorted(pathlib.Path(flags.data_dir).resolve().glob("[a-z]*/*.wav"))
    if not originals:
        raise UserError(f"{flags.data_dir} has no clips such as yes/one.wav")
    with tempfile.TemporaryDirectory() as name:
        scratch = pathlib.Path(name)
        for number, original in zip(range(flags.clips), itertools.cycle(originals)):
            link = scratch / "data" / original.parent.name / f"{number // 40:08x}_nohash_{number % 40}.wav"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(original)
        print(json.dumps({"clips": flags.clips, "first": start(scratch), "second": start(scratch)}))


if __name__ == "__main__":
    sys.exit(program.run(action))
