import json

import numpy as np
import pytest

import jaxspeech
from jaxspeech.export.onnx import quantizing
from tests import tiny


@pytest.fixture(autouse=True)
def round_tiny_weights(monkeypatch):
    monkeypatch.setattr(quantizing, "_LEAST_SIZE", 16)


def test_int8_is_smaller_close_and_scored_on_the_validation_clips(trained, cli, tmp_path):
    import onnxruntime

    run = trained("causal_conv")
    run.export("onnx", tmp_path / "float")
    assert cli("export", f"--run={run.path}", "--quantize=int8", f"--output={tmp_path}/int8").status == 0
    scores, expected = json.loads((tmp_path / "int8" / "export.json").read_text())["int8"], run.evaluate()
    assert (scores["clips"], scores["float_accuracy"]) == (
        expected["examples"],
        pytest.approx(expected["accuracy"]),
    )
    exact, rounded = paths = [tmp_path / name / "classify.onnx" for name in ("float", "int8")]
    assert rounded.stat().st_size < exact.stat().st_size
    inputs = {"waveform": np.random.default_rng(0).normal(0, 0.1, (2, 16_000)).astype(np.float32)}
    first, second = (onnxruntime.InferenceSession(path).run(["logits"], inputs)[0] for path in paths)
    assert 0 < np.abs(first - second).max() < 0.05


def test_a_file_that_scores_worse_is_not_written(trained, tmp_path, monkeypatch):
    def ruin(content, weights):
        """Has the first keyword win."""
        bias = np.asarray(run.variables["params"]["logits"]["bias"])
        return content.replace(bias.tobytes(), (bias + np.float32([99, 0, 0, 0])).tobytes())

    run = trained("causal_conv")
    monkeypatch.setattr(quantizing, "to_int8", ruin)
    with pytest.raises(jaxspeech.UserError, match="too far off"):
        run.export("onnx", tmp_path, quantize="int8")
    assert not tiny.contents(tmp_path)


@pytest.mark.parametrize(
    ("model", "flags", "cause"),
    [
        ("seq2seq", ["--quantize=int8"], "for a keyword run"),
        ("causal_conv", ["--quantize=int8", "--format=safetensors"], "in the format onnx"),
        ("causal_conv", ["--quantize=int4"], "did you mean 'int8'"),
        ("causal_conv", ["--data_dir=clips"], "needs no data_dir"),
    ],
)
def test_what_cannot_be_quantized_is_refused(model, flags, cause, trained, cli, tmp_path):
    done = cli("export", f"--run={trained(model).path}", f"--output={tmp_path}", *flags)
    assert done.status == 2 and cause in done.err
