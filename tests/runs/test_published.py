"""Published Whispers: opening, fine-tuning and exporting them. The Hub is a local server."""

import hashlib
import http.server
import json
import shutil
import threading

import huggingface_hub.constants
import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxspeech
from jaxspeech import UserError
from jaxspeech.training.state import flatten
from tests import tiny, whisper_files

COMMIT = "a" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        repository, _, file = self.path.partition("/resolve/")
        path = tiny.whisper() / file.partition("/")[2]
        fault = (
            "RepoNotFound" if repository != "/some/whisper" else None if path.exists() else "EntryNotFound"
        )
        content = b"" if fault else path.read_bytes()
        self.send_response(404 if fault else 200)
        headers = {
            "X-Repo-Commit": COMMIT,
            "ETag": hashlib.sha1(content).hexdigest(),
            "Content-Length": len(content),
        }
        for name, value in (headers | {"X-Error-Code": fault or ""}).items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in (
            settings | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_DISABLE_TELEMETRY": True}
        ).items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(tiny.whisper(), tmp_path / "whisper")


def arrays(run):
    return {name: np.asarray(x) for name, x in flatten(run.variables).items()}


def change(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def test_a_name_on_the_hub_is_a_run_that_then_opens_with_no_network(hub, monkeypatch, cli):
    run = jaxspeech.load("hf:some/whisper")
    np.testing.assert_equal(arrays(run), arrays(jaxspeech.load(tiny.whisper())))
    assert "in hf:some/whisper" in repr(run) and (run.step, run.history()) == (0, [])
    assert (
        "the Hugging Face Hub has no model hf:some/other"
        in cli("transcribe", "--run=hf:some/other", __file__).err
    )
    assert "write it like" in cli("evaluate", "--run=hf:a/b/c").err
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_equal(arrays(jaxspeech.load("hf:some/whisper")), arrays(run))
    with pytest.raises(UserError, match=r"cannot download config\.json of hf:some/new.*network"):
        jaxspeech.load("hf:some/new")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_copy_in_shards_of_half_precision_with_the_older_tokenizer_files_opens(dtype, copy, tmp_path):
    run = jaxspeech.load(copy)
    run.export("safetensors", older := tmp_path / "older")
    weights = {name: x.astype(dtype) for name, x in load_file(older / "model.safetensors").items()}
    places = {name: f"part{n % 2}.safetensors" for n, name in enumerate(weights)}
    for part in set(places.values()):
        save_file({name: x for name, x in weights.items() if places[name] == part}, older / part)
    (older / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (older / "added_tokens.json").write_text(
        json.dumps({f"<|{x}|>": id for x, id in whisper_files.ID.items()})
    )
    for name in ("model.safetensors", "tokenizer.json"):
        (older / name).unlink()
    other = jaxspeech.load(older)
    np.testing.assert_equal(
        arrays(other), {name: np.float32(x.astype(dtype)) for name, x in arrays(run).items()}
    )
    assert other.tokenizer.encode("rise 日") == run.tokenizer.encode("rise 日")
    assert other.tokenizer.opening("de", "translate") == run.tokenizer.opening("de", "translate")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: change(x / "config.json", model_type="bert"), "is not Whisper.*'bert'"),
        (lambda x: change(x / "config.json", scale_embedding=True), "it has scale_embedding=True"),
        (lambda x: change(x / "config.json", decoder_layers=1), "do not fit.*has no place"),
        (lambda x: change(x / "config.json", encoder_layers=2), "do not fit.*is missing"),
        (lambda x: change(x / "config.json", encoder_ffn_dim=2), "do not fit.*another shape"),
        (lambda x: (x / "model.safetensors").rename(x / "pytorch_model.bin"), "save_pretrained"),
        (lambda x: (x / "model.safetensors").write_bytes(b"version https"), "damaged or cut short"),
        (lambda x: (x / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda x: (x / "config.json").rename(x / "adapter_config.json"), "PEFT adapter"),
    ],
)
def test_a_folder_that_cannot_run_is_refused(damage, message, copy):
    damage(copy)
    with pytest.raises(UserError, match=message):
        jaxspeech.load(copy)


def test_an_index_cannot_name_a_file_outside_the_folder(copy):
    (copy / "model.safetensors").rename(copy.parent / "outside")
    (copy / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "../outside"}}))
    with pytest.raises(UserError, match="outside it"):
        jaxspeech.load(copy)


def test_an_export_has_the_very_weights_that_were_published_and_saves_as_a_run(tmp_path):
    run = jaxspeech.load(tiny.whisper())
    run.save(tmp_path / "run").export("safetensors", tmp_path / "out")
    np.testing.assert_equal(load_file(tmp_path / "out" / "model.safetensors"), whisper_files.weights())
    with pytest.raises(UserError, match="give the format safetensors"):
        run.export("onnx", tmp_path / "onnx")


def changed(run):
    before = arrays(jaxspeech.load(tiny.whisper()))
    return {name for name, x in arrays(run).items() if not np.array_equal(x, before.get(name))}


def test_a_frozen_encoder_stays_as_it_was(train, tmp_path):
    names = changed(train("whisper", tmp_path, freeze="encoder"))
    assert names == {name for name in arrays(jaxspeech.load(tmp_path)) if name.startswith("params.decoder.")}


def test_lora_trains_only_its_own_weights_and_is_merged_into_an_export_or_a_warm_start(
    train, transcripts, tmp_path
):
    run = train("whisper", tmp_path / "run", {"lora_rank": 2})
    assert {name.rpartition(".")[2] for name in changed(run)} == {"lora_down", "lora_up"}
    merged = jaxspeech.load(run.export("safetensors", tmp_path / "out"), mesh=tiny.one_device())
    assert merged.hparams["language"] == "en"
    loss, start = run.evaluate()["loss"], jaxspeech.load(tiny.whisper(), mesh=tiny.one_device())
    assert merged.evaluate(data_dir=transcripts)["loss"] == pytest.approx(loss, rel=1e-4)
    assert loss < start.evaluate(data_dir=transcripts, hparams="language=en")["loss"]
    again = train("whisper", tmp_path / "again", {"learning_rate": 0}, warm_start_from=run, train_steps=1)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), again.variables, merged.variables)


def test_a_warm_start_may_shorten_the_window_but_not_lengthen_it(train, tmp_path):
    run = train("whisper", tmp_path / "short", {"max_source_positions": 50}, train_steps=1)
    assert run.variables["constants"]["encoder"]["positions"].shape == (50, 16)
    with pytest.raises(UserError, match=r"cannot warm-start.*positions has shape \(100, 16\)"):
        train("whisper", tmp_path / "long", {"max_source_positions": 150})


def test_training_from_nothing_is_refused_before_anything_is_written(train, tmp_path):
    with pytest.raises(UserError, match="--warm_start_from=hf:"):
        train("whisper", tmp_path / "run", warm_start_from=None)
    assert not (tmp_path / "run").exists()


def test_a_hub_name_without_its_prefix_is_told_it():
    with pytest.raises(jaxspeech.UserError, match="write hf:openai/whisper-tiny"):
        jaxspeech.load("openai/whisper-tiny")
