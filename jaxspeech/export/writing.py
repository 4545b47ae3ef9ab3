"""Writing a model as StableHLO, ONNX, a SavedModel or safetensors, and checking it against the run."""

import json
import logging
import pathlib
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from jaxspeech import storage
from jaxspeech.audio.features import dft_as_product
from jaxspeech.errors import UserError, require_extra, unknown_name
from jaxspeech.ops import forms
from jaxspeech.ops.attention.dispatch import whole_attention
from jaxspeech.tasks.serving import Function, Serving, Weights

log = logging.getLogger(__name__)

FORMAT = 1
MANIFEST = "export.json"
_PLATFORMS = ("cpu", "cuda", "tpu")
_PORTABLE: forms.Forms = {"dft": dft_as_product, "relative_attention": whole_attention}

Functions = Mapping[str, Function]
Loaded = Mapping[str, Callable[..., Mapping[str, Any]]]
"""The functions as they were read back, taking their inputs by name."""


class Rounding(NamedTuple):
    """The `weights` to store as int8, and what scores the model that has been read back, or refuses it."""

    weights: Sequence[np.ndarray]
    score: Callable[[Loaded], Mapping[str, Any]]


def _stablehlo(functions: Functions, folder: pathlib.Path) -> Loaded:
    def write(name: str, function: Function) -> Callable[..., Any]:
        path = folder / f"{name}.stablehlo"
        exporter = jax.export.export(jax.jit(function.positional()), platforms=_PLATFORMS)
        path.write_bytes(exporter(*function.shapes()).serialize())
        return lambda **inputs: jax.export.deserialize(bytearray(path.read_bytes())).call(*inputs.values())

    return {name: write(name, function) for name, function in functions.items()}


def _onnx(functions: Functions, folder: pathlib.Path, rounded: Sequence[np.ndarray] = ()) -> Loaded:
    import onnxruntime

    from jaxspeech.export.onnx.model import convert
    from jaxspeech.export.onnx.quantizing import to_int8

    def write(name: str, function: Function) -> Callable[..., Any]:
        path = folder / f"{name}.onnx"
        content = convert(name, function)
        path.write_bytes(to_int8(content, rounded) if rounded else content)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))

    return {name: write(name, function) for name, function in functions.items() if not function.searches}


def _saved_model(functions: Functions, folder: pathlib.Path) -> Loaded:
    import tensorflow as tf
    from jax.experimental import jax2tf

    def concrete(function: Function) -> Any:
        inputs = function.inputs()
        converted = jax2tf.convert(
            function.positional(),
            polymorphic_shapes=[",".join(map(str, shape)) for shape, _ in inputs.values()],
            with_gradient=False,
            native_serialization_platforms=_PLATFORMS,
        )
        specs = [
            tf.TensorSpec([size if isinstance(size, int) else None for size in shape], dtype, name)
            for name, (shape, dtype) in inputs.items()
        ]
        return tf.function(converted, autograph=False).get_concrete_function(*specs)

    signatures = {name: concrete(function) for name, function in functions.items()}
    signatures["serving_default"] = list(signatures.values())[-1]
    tf.saved_model.save(tf.Module(), str(folder), signatures)
    loaded = tf.saved_model.load(str(folder))
    return {name: lambda own=name, **inputs: loaded.signatures[own](**inputs) for name in functions}


_WRITERS: dict[str, Callable[..., Loaded]] = {
    "stablehlo": _stablehlo,
    "onnx": _onnx,
    "saved_model": _saved_model,
}
_NEEDS = {"stablehlo": (), "onnx": ("onnx", "onnxruntime"), "saved_model": ("tensorflow",), "safetensors": ()}


def check_available(format: str) -> None:
    """Refuses an unknown format, and one whose libraries are not installed."""
    if format not in _NEEDS:
        raise unknown_name("format", format, _NEEDS)
    require_extra(format.replace("_", "-"), *_NEEDS[format])


def write(
    serving: Serving,
    format: str,
    output: epath.Path,
    about: Mapping[str, Any],
    rounding: Rounding | None = None,
) -> epath.Path:
    """Exports a task's functions. `about` goes into the manifest, `export.json`."""

    def stage(folder: pathlib.Path) -> dict[str, Any]:
        with forms.using(_PORTABLE):
            loaded = _WRITERS[format](serving.functions, folder)
        described = {name: _check(name, serving.functions[name], call) for name, call in loaded.items()}
        manifest = {**about, **serving.about, "functions": described}
        if rounding:
            with forms.using(_PORTABLE):
                loaded = _onnx(serving.functions, folder, rounding.weights)
            manifest["int8"] = rounding.score(loaded)
        return manifest

    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return _publish(stage, serving.files, format, output, serving.main)


def write_weights(weights: Weights, output: epath.Path, about: Mapping[str, Any]) -> epath.Path:
    """Exports named arrays as `model.safetensors`."""
    from safetensors.numpy import load_file, save_file

    if {"export", MANIFEST} & weights.files.keys():
        raise UserError(f"an asset named export would replace {MANIFEST}; give it another name")

    def stage(folder: pathlib.Path) -> dict[str, Any]:
        arrays = {name: np.asarray(x, order="C") for name, x in weights.arrays.items()}
        save_file(arrays, path := folder / "model.safetensors", weights.metadata)
        found = load_file(path)
        for name, array in arrays.items():
            if not np.array_equal(found[name], array):
                raise UserError(f"the exported {name} differs from the run, so nothing was written")
        return {**about, "weights": {name: _described(x.shape, x.dtype) for name, x in arrays.items()}}

    return _publish(stage, weights.files, "safetensors", output, "model")


def _publish(
    stage: Callable[..., Any], extras: Mapping[str, Any], format: str, output: epath.Path, main: str | None
) -> epath.Path:
    """Has `stage` write into a temporary folder and give the manifest's entries, then copies all to `output`.

    If `output` has the format's suffix, it becomes the model file `main`, and the other files go beside it.
    """
    check_available(format)
    is_file = output.suffix == f".{format}" and format != "saved_model"
    folder, prefix = (output.parent, f"{output.stem}.") if is_file else (output, "")
    manifest_path = folder / f"{prefix}{MANIFEST}"
    storage.check_contained(folder, lambda name: not is_file or name == manifest_path.name)
    _check_free(output, manifest_path, format)
    with tempfile.TemporaryDirectory() as scratch:
        manifest = {"jaxspeech_export_format": FORMAT, "format": format, **stage(pathlib.Path(scratch))}
        paths = sorted(path for path in pathlib.Path(scratch).rglob("*") if path.is_file())
        files = {f"{prefix}{path.relative_to(scratch)}": path.read_bytes() for path in paths}
    if is_file:
        files[output.name] = files.pop(prefix + (paths[0].name if len(paths) == 1 else f"{main}.{format}"))
    for name, content in extras.items():
        if isinstance(content, bytes):
            files[prefix + (name if "." in name else f"{name}.model")] = content
        else:
            files[f"{prefix}{name}.json"] = json.dumps(content).encode()
    manifest["sha256"] = {name: storage.sha256(files[name]) for name in sorted(files)}
    # The manifest goes first. Its checksums then show a kill halfway, and the same command repairs it.
    files = {manifest_path.name: json.dumps(manifest, indent=1).encode() + b"\n", **files}
    for name in files:
        storage.make_folder((folder / name).parent)
    storage.write_together({folder / name: content for name, content in files.items()})
    log.info("wrote %s to %s", ", ".join(files), folder)
    return output


def _check_free(output: epath.Path, manifest: epath.Path, format: str) -> None:
    is_taken = output.exists() and (
        not output.is_dir()
        or any(not storage.is_partial(name) for *_, names in output.walk() for name in names)
    )
    stored = storage.read_json(manifest) if manifest.exists() else None
    if is_taken and not (isinstance(stored, dict) and stored.get("format") == format):
        raise UserError(f"{output} holds something other than a {format} export; choose another output")


def _check(name: str, function: Function, call: Callable[..., Mapping[str, Any]]) -> dict[str, Any]:
    """Compares what was written with the run's own ops, and describes it."""
    inputs = function.example(np.random.default_rng(0), 3)
    expected, found = jax.device_get(jax.jit(function.call)(**inputs)), call(**inputs)
    errors = [
        np.abs(np.asarray(found[key]) - x).max(initial=0) / (1 + np.abs(x).max(initial=0))
        for key, x in expected.items()
    ]
    error = np.max(errors)  # Python's `max` would pass over a NaN.
    if not error <= function.tolerance:
        raise UserError(f"the exported {name} differs from the run by {error:.2g}, so nothing was written")
    log.info("%s agrees with the run to %.1g", name, error)
    shapes = {key: _described(shape, dtype) for key, (shape, dtype) in function.inputs().items()}
    return {"inputs": shapes, "outputs": sorted(expected)}


def _described(shape: tuple[Any, ...], dtype: np.dtype) -> dict[str, Any]:
    return {"shape": list(shape), "dtype": dtype.name}
