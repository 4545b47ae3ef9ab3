"""`jaxspeech plan`, with the real TPU compiler."""

import json

import pytest

from tests import processes

pytestmark = [pytest.mark.cloud, processes.isolated]
SMALL = "n_layer=2,d_model=256,n_head=4,d_inner=512,tgt_len=128,mem_len=128"


def plan(*flags, status=0):
    output = processes.finish(
        processes.start("plan", *flags, **processes.OPTIMISED),
        status,
        timeout=1200,
    )
    return json.loads(output.splitlines()[-1])


def test_memory_on_a_chip_does_not_grow_with_the_slice():
    few, *more = (
        plan(
            f"--topology=v5litepod-{chips}",
            "--hparams_set=enwik8_base",
            f"--hparams={SMALL},batch_size={4 * chips}",
        )
        for chips in (8, 64, 256)
    )
    for many in more:
        assert many["memory"] <= 1.02 * few["memory"]
        assert many["flops"] / many["chips"] == pytest.approx(few["flops"] / few["chips"], rel=0.1)
        assert "all-gather" not in many["collectives"]


@pytest.mark.parametrize(("topology", "chips"), [("v4-8", 4), ("v5p-16", 8), ("v6e-1", 1)])
def test_each_generation_compiles(topology, chips):
    assert (
        plan(f"--topology={topology}", "--problem=speech_commands_12", "--hparams=optimizer=sgd")["chips"]
        == chips
    )


def test_a_step_that_does_not_fit_gets_settings_that_do():
    flags = [
        "--topology=v5e-4",
        "--hparams_set=enwik8_base",
        "--hparams=n_layer=2,batch_size=256,tgt_len=1024,mem_len=1024",
    ]
    found = plan(*flags, status=1)
    assert not found["fits"]
    assert "accumulate=" in found["remedy"]
