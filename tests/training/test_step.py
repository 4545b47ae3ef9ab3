import jax
import numpy as np
import pytest

from jaxspeech.parallel.devices import Devices, first_devices
from jaxspeech.runs.configuring import configure
from jaxspeech.training import inspection
from jaxspeech.training.state import flatten
from tests import shard_map_loop, tiny

PLAIN = {
    "keyword_cnn": {
        "keep_prob": 1,
        "shift_ms": 0,
        "speed_change": 0,
        "gain_db": 0,
        "noise_prob": 0,
        "time_masks": 0,
        "frequency_masks": 0,
    },
    "transformer_xl": {"dropout": 0, "dropatt": 0},
    "seq2seq": {
        "dropout": 0,
        "decoder_num_layers": 1,
        "tie_embeddings": False,
        "scale_embeddings": False,
        "optimizer": "caffe2_sgd",
        "clip_gradients": 0.01,
    },
}
"""Nothing is drawn at random."""


def configured(model, **hparams):
    recipe = tiny.RECIPES[model]
    return configure(
        recipe.problem,
        recipe.model,
        hparams=recipe.hparams | {"optimizer": "sgd", "warmup_steps": 0} | hparams,
    )


@pytest.mark.parametrize("model", ["transformer_xl", "seq2seq"])
def test_accumulating_gives_the_whole_batchs_update_and_memory(model, data_dirs):
    def stepped(parts):
        config = configured(model, **PLAIN[model], accumulate=parts, learning_rate=1, ema_decay=0.9)
        problem = config.with_data(data_dirs[model]).make_problem()
        trainer = config.make_trainer(problem.assets, Devices(tiny.one_device()))
        state = trainer.init()
        before = jax.tree.map(np.array, trainer.to_arrays(state))
        return before, jax.device_get(
            trainer.to_arrays(trainer.step(state, [problem.train_batches(0)[0]])[0])
        )

    (before, whole), (_, parts) = stepped(1), stepped(3)
    for name, array in whole.items():
        real = parts[name][: len(array)] if name.startswith("carry") else parts[name]
        np.testing.assert_allclose(real, array, atol=1e-5, err_msg=name)
        if name.startswith("average"):
            np.testing.assert_allclose(
                array, 0.1 * before[name] + 0.9 * whole[name.replace("average", "variables")], atol=1e-6
            )


def test_a_part_with_no_real_rows_leaves_batch_norm_finite(clips):
    config = configured("keyword_cnn", **PLAIN["keyword_cnn"], accumulate=2, batch_size=1)
    problem = config.with_data(clips).make_problem()
    trainer = config.make_trainer(problem.assets, Devices(tiny.one_device()))
    state, sums = trainer.step(trainer.init(), [problem.train_batches(0)[0]])
    assert sums["count"] == 1
    assert all(np.isfinite(array).all() for array in trainer.to_arrays(state).values())


@pytest.mark.parametrize("model", tiny.RECIPES)
def test_a_sharded_step_gathers_weights_and_never_rows(model):
    """44 rows, 11 on each device, is a size that nothing else has."""
    config = configured(
        model,
        batch_size=44,
        fully_sharded=True,
        **({"max_length": 6} if tiny.RECIPES[model].problem == "translate" else {}),
        **({"tgt_len": 5} if model == "transformer_xl" else {}),
    )
    trainer = config.make_trainer(config.stand_in_assets(), Devices(first_devices(8, model=2)))
    found = inspection.collectives(trainer.trace().lower().compile().as_text())
    assert "all-gather" in {collective.kind for collective in found}
    assert not [own for own in found if any(size % 44 == 0 for shape in own.shapes for size in shape)]


def test_weights_and_moments_are_divided_by_their_logical_axes():
    config = configured("transformer_xl", optimizer="adamw", fully_sharded=True)
    state = flatten(config.make_trainer(config.stand_in_assets(), Devices(first_devices(8, model=2))).init())
    for name, spec in {
        "stack.layers.attention.query.kernel": (None, "data", "model"),
        "stack.layers.outer.kernel": (None, "model", "data"),
        "vocabulary.table_2": ("model", "data"),
    }.items():
        assert tuple(state[f"variables.params.{name}"].sharding.spec) == spec
        assert tuple(state[f"optimizer.direction.nu.{name}"].sharding.spec) == spec


def test_the_program_does_not_grow_with_scanned_depth_but_its_flops_do():
    def measure(layers):
        config = configured("transformer_xl", n_layer=layers, cutoffs=[], div_val=1, max_vocab=9)
        trainer = config.make_trainer(config.stand_in_assets(), Devices(tiny.one_device()))
        return trainer.trace().lower().as_text().count("\n"), inspection.flops(trainer)

    (shallow, less), (deep, more) = measure(8), measure(32)
    assert shallow == deep
    assert more / less == pytest.approx(4, rel=0.05)


def test_a_users_own_loop_learns_alike_on_one_device_and_on_eight():
    losses = shard_map_loop.train(jax.devices())
    np.testing.assert_allclose(losses[:5], shard_map_loop.train(jax.devices()[:1], 5), rtol=1e-4)
    assert losses[-1] < losses[0] / 4
