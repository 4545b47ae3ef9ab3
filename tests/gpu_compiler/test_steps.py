"""Training steps through XLA's real GPU compiler, which needs no GPU."""

import dataclasses
import functools
import json
import math
import re

import jax
import numpy as np
import pytest

from jaxspeech.decoding.beam import BeamHParams
from jaxspeech.decoding.speech import Allowed, Listener, Writer
from jaxspeech.parallel import topologies
from jaxspeech.parallel.devices import Devices, parse_mesh
from jaxspeech.recipes.catalogue import SETS
from jaxspeech.runs.choosing import choose, remember
from jaxspeech.runs.configuring import configure
from jaxspeech.runs.planning import Planner
from jaxspeech.training import inspection
from tests import processes

pytestmark = pytest.mark.gpu_compiler
MIB = 2**20
SMALL = {"n_layer": 2, "d_model": 64, "n_head": 4, "d_head": 21, "d_inner": 64, "tgt_len": 37, "mem_len": 50}


@pytest.fixture(autouse=True)
def optimised(monkeypatch):
    """The other tests trade running speed for compiling speed, which would change the compiler's figures."""
    before = {
        name: jax.config.values[name]
        for name in ("jax_disable_most_optimizations", "jax_enable_compilation_cache")
    }
    for name in before:
        jax.config.update(name, False)
    yield
    for name, value in before.items():
        jax.config.update(name, value)
    jax.clear_caches()


@functools.cache
def chips(topology):
    return topologies.named(topology).devices()


def configured(name, **hparams):
    return configure(SETS[name].problem, None, name, hparams)


def plan(name, topology, **hparams):
    config = configured(name, **hparams)
    return Planner(topologies.named(topology), chips(topology), config.stand_in_assets()).compile(config, "")


def program(name, topology="h100-1", mesh="", **hparams):
    """The text of the optimised step, in bfloat16."""
    config, devices = (
        configured(name, precision="bfloat16", **hparams),
        Devices(parse_mesh(mesh, chips(topology))),
    )
    trainer = remember(config, choose(config, devices, trial=False), devices).make_trainer(
        config.stand_in_assets(), devices
    )
    options = {"xla_gpu_enable_triton_gemm": hparams.get("attention_kernel") != "plain"}  # As in `plan`.
    return trainer.trace().lower().compile(options).as_text()


@pytest.mark.parametrize("topology", ["h100-1", "h100-8"])
@pytest.mark.parametrize("name", [name for name, entry in SETS.items() if not entry.made_by])
def test_every_set_compiles_and_gathers_nothing(name, topology):
    found = plan(name, topology)
    print(json.dumps({"set": name, **dataclasses.asdict(found)}))
    assert found.launches and found.temporary
    assert set(found.collectives) == ({"all-reduce"} if found.chips > 1 else set())


@pytest.mark.parametrize("name", ["enwik8_base", "wt103_base"])
def test_temporaries_are_few_and_stay_flat_with_the_same_batch_on_each_chip(name):
    rows = SETS[name].values["batch_size"]
    one, *more = (plan(name, f"h100-{count}", batch_size=rows * count) for count in (1, 8, 64))
    print(name, [each.temporary // MIB for each in (one, *more)])
    assert (one.precision, one.attention_kernel) == ("bfloat16", "fused")
    assert all(each.temporary <= 4000 * MIB for each in (one, *more))
    for each in more:  # Several chips also hold the gradients that they are adding up.
        assert each.temporary <= 1.02 * one.temporary + each.collectives["all-reduce"]["bytes"]
    assert more[1].temporary <= 1.02 * more[0].temporary


@pytest.mark.parametrize(("topology", "mesh"), [("a100-1", ""), ("l4-4", "model=2"), ("h200-8", "")])
def test_attention_of_odd_sizes_with_dropout_runs_once_each_way_in_cudnn(topology, mesh):
    text = program("enwik8_base", topology, mesh, **SMALL, dropatt=0.1, scan_layers=True)
    calls = re.findall(r'custom_call_target="__cudnn\$(fmha\w+)"', text)
    assert sorted(calls) == ["fmhaScaleBiasSoftmax", "fmhaScaleBiasSoftmaxBackward"]
    others = [each for each in inspection.collectives(text) if each.kind != "all-reduce"]
    assert all(math.prod(shape) <= 4 * 21 for each in others for shape in each.shapes)  # The query biases.


def test_the_backward_pass_repeats_no_product_but_the_position_scores():
    text = program("enwik8_base", **SMALL, scan_layers=True)
    repeated = re.findall(r'op_name="[^"]*rematted_computation/[^"]*?([^/"]*)/dot_general', text)
    assert set(repeated) == {"bhtd,hsd->bhts"}


@pytest.mark.parametrize("kernel", ["plain", "blockwise", "fused"])
def test_the_host_knows_the_length_of_every_loop(kernel):
    text = program("enwik8_base", **SMALL, scan_layers=True, attention_kernel=kernel, steps_per_dispatch=1)
    loops = [line for line in text.splitlines() if " while(" in line]
    assert loops and all("known_trip_count" in line for line in loops)


def test_the_lstms_launch_few_kernels():
    assert plan("seq2seq_caffe2", "h100-1", precision="bfloat16").launches <= 6099


def test_bc_resnets_convolutions_go_to_cudnn():
    text = program("bc_resnet_8")
    assert " convolution(" not in text
    depthwise = re.findall(r'feature_group_count=\d+, custom_call_target="__cudnn\$convForward', text)
    assert len(depthwise) >= 2 * 12 + 1


@pytest.mark.parametrize(
    "name", ["keyword_cnn_base", "bc_resnet_base", "transformer_xl_words", "seq2seq_base", "transformer_tiny"]
)
def test_each_family_compiles_for_determinism(name):
    assert "ENTRY" in program(name, deterministic=True)


def test_the_command_prints_the_gpus_figures():
    output = processes.finish(
        processes.start("plan", "--topology=H100-2", "--problem=text_chars", **processes.OPTIMISED)
    )
    found = json.loads(output.splitlines()[-1])
    assert (found["chips"], found["attention_kernel"], found["fits"]) == (2, "fused", True)
    assert 0 < found["temporary"] < found["memory"] and found["launches"] > 100


def test_whispers_attention_to_audio_goes_to_cudnn_once_each_way():
    text = program("whisper_tiny", "h100-2", "model=2", encoder_layers=1, decoder_layers=1)
    calls = re.findall(r'custom_call_target="__cudnn\$(fmha\w+)"', text)
    assert sorted(calls) == ["fmhaSoftmax"] * 2 + ["fmhaSoftmaxBackward"] * 2


def test_transcription_compiles_for_several_gpus_that_send_each_other_nothing():
    task = (
        configured("whisper_tiny", encoder_layers=1, decoder_layers=1).make_task({}).computing_in("bfloat16")
    )
    devices = Devices(parse_mesh("", chips("h100-8")))

    def placed(tree, sharding):
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree)

    def rows(dtype, *shape):
        return jax.ShapeDtypeStruct((128, *shape), dtype, sharding=devices.rows)

    variables = placed(jax.eval_shape(task.init, jax.random.key(0)), devices.whole)
    allowed = placed(Allowed(*np.ones((2, 51_865), bool)), devices.whole)
    listen = devices.cached_jit(Listener.listen, Listener(task.model, 80, 0, (1, 2)), precision="bfloat16")
    heard = listen.trace(variables, rows("int16", 480_000))
    writer = Writer(task.model, BeamHParams(beam_size=5), 224, 3, (), 1500)
    inputs = variables, allowed, placed(heard.out_info.source, devices.rows), rows("int32", 4), rows("int32")
    written = devices.cached_jit(Writer.write, writer, precision="bfloat16").trace(*inputs)
    for traced in (heard, written):
        assert not inspection.collectives(
            traced.lower().compile({"xla_gpu_enable_triton_gemm": False}).as_text()
        )
