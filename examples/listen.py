"""Detects keywords with an ONNX export and nothing but onnxruntime.

arecord -q -t raw -f S16_LE -r 16000 -c 1 | python listen.py EXPORT
"""

import hashlib
import json
import pathlib
import sys

import numpy as np
import onnxruntime

folder = pathlib.Path(sys.argv[1])
files = {name: folder / name for name in ("export.json", "labels.json", "detect.onnx")}
for link in filter(pathlib.Path.is_symlink, files.values()):
    sys.exit(f"{link} is a link, but an export must hold its own files")
about = json.loads(files["export.json"].read_text())
for name in sorted(files.keys() & about.get("sha256", {})):
    if hashlib.sha256(files[name].read_bytes()).hexdigest() != about["sha256"][name]:
        sys.exit(f"{files[name]} is damaged; export the run again")
labels = json.loads(files["labels.json"].read_text())
session, function = onnxruntime.InferenceSession(folder / "detect.onnx"), about["functions"]["detect"]
state = {name: np.zeros([1, *own["shape"][1:]], own["dtype"]) for name, own in function["inputs"].items()}
hop, samples = state.pop("chunk").size, 0

while len(content := sys.stdin.buffer.read(2 * hop)) == 2 * hop:
    chunk, samples = np.frombuffer(content, "<i2")[None] / np.float32(32768), samples + hop
    values = session.run(function["outputs"], {"chunk": chunk, **state})
    result = dict(zip(function["outputs"], values, strict=True))
    state = {name: result[f"next_{name}"] for name in state}
    if result["label"][0] >= 0:
        time = samples / about["sample_rate"]
        place = (
            " ({:.2f} to {:.2f})".format(*time - result["ago"][0]) if "ago" in result else ""
        )  # A taught phrase's.
        print(f"{time:.1f} {labels[result['label'][0]]}{place}", flush=True)
