"""A run's parts in Python: its module, variables and tokenizer, and what it compiles."""

import contextlib

import jax
import numpy as np
import pytest

import jaxspeech
from tests import tiny


@contextlib.contextmanager
def compilations():
    """Counts lowering, which comes before the cache on disk is asked."""
    seen = []

    def note(event, duration_secs, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def test_the_module_variables_and_tokenizer_give_the_score_that_predict_does(trained):
    run = trained("transformer_xl")
    ids = np.array([run.tokenizer.encode("\none two\n")])
    model = run.model.bind(run.variables)
    log_probs = model.log_probs(model(ids[:, :-1], run.model.initial_memory(1))[0])
    total = np.take_along_axis(np.asarray(log_probs), ids[:, 1:, None], -1).sum()
    assert total == pytest.approx(run.predict("one two")[0].log_prob, rel=1e-5)
    assert run.tokenizer.decode(ids[0]) == "\none two\n"
    with pytest.raises(jaxspeech.UserError, match="ids must be from 0"):
        run.tokenizer.decode([-1])


def test_a_translation_runs_tokenizer_has_both_sides(trained):
    tokenizer = trained("seq2seq").tokenizer
    assert tokenizer.source.decode(tokenizer.encode("fünf eins")) == "fünf eins"
    assert tokenizer.decode([1, *tokenizer.target.encode("five one"), 2, 0]) == "five one"


@pytest.mark.parametrize("model", tiny.RECIPES)
def test_other_variables_make_a_run_like_any_other(model, trained, train, tmp_path):
    run = trained(model)
    before = run.evaluate()["loss"]
    tuned = run.with_variables(
        {**run.variables, "params": jax.tree.map(lambda x: x / 2, run.variables["params"])}
    )
    assert "not saved" in repr(tuned) and f"valid loss {before:.4g}" in repr(run)
    saved = tuned.save(tmp_path / "tuned")
    assert saved.evaluate()["loss"] == tuned.evaluate()["loss"] != before == run.evaluate()["loss"]
    assert train(model, saved.path, train_steps=run.step + 1).history()[-1]["step"] == run.step + 1
    with pytest.raises(jaxspeech.UserError, match="already holds a run"):
        tuned.save(run.path)


def test_variables_that_do_not_fit_are_refused(trained):
    run = trained("seq2seq")
    with pytest.raises(jaxspeech.UserError, match=r"shaped like run\.variables"):
        run.with_variables(run.variables["params"])
    with pytest.raises(jaxspeech.UserError, match="not finite"):
        run.with_variables(jax.tree.map(lambda x: np.full(x.shape, np.nan), run.variables))


@pytest.mark.parametrize("model", tiny.RECIPES)
def test_calling_again_with_the_same_shapes_compiles_nothing(model, trained, train, tmp_path):
    def use(run):
        run.evaluate()
        run.predict(np.zeros(16_000, np.int16) if model in ("keyword_cnn", "whisper") else "eins")
        if model == "transformer_xl":
            run.generate("one", length=3)

    use(run := train(model, tmp_path / "first"))
    halved = jax.tree.map(lambda x: np.asarray(x) / 2, run.variables)
    with compilations() as seen:
        use(run)
        use(run.with_variables(halved))
        use(train(model, tmp_path / "first", train_steps=12))
        train(model, tmp_path / "other", {"learning_rate": 0.002}, random_seed=1)
    assert not seen
    with compilations() as seen:
        run.evaluate(hparams="batch_size=13")
    assert seen


def test_a_second_detector_compiles_nothing_and_has_its_own_weights():
    def score(run):
        detector = run.detector()
        chunk = np.full((1, detector.hop), 0.1, np.float32)
        return np.asarray(detector.step(detector.initial_state(), chunk)[1].score)

    run = jaxspeech.load("pretrained", mesh=tiny.one_device())
    first = run.with_variables(run.variables)
    second = run.with_variables(jax.tree.map(lambda x: np.asarray(x) / 2, run.variables))
    before = score(first)
    with compilations() as seen:
        assert score(first) == before != score(second)
    assert not seen
