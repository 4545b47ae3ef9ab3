"""Long recordings without keywords: in training, as mined false alarms, and for the threshold."""

import json
import shutil
import types

import jax
import numpy as np
import pytest
import soundfile

import jaxspeech
from jaxspeech.audio import clips as clipping
from jaxspeech.audio import synthesis
from jaxspeech.data.keywords import edits, mining
from jaxspeech.data.keywords.draws import Table
from jaxspeech.runs.configuring import configure
from jaxspeech.tasks.keywords.stream_scores import Streams
from jaxspeech.training.state import flatten
from tests import tiny


def problem(data_dir, **hparams):
    return (
        configure("keywords", None, "keyword_cnn_base", {"words": ["rise"], **hparams})
        .with_data(data_dir)
        .make_problem()
    )


def test_only_training_negatives_are_cut_into_unknown_rows(clips, tmp_path):
    for value in range(1, 11):
        soundfile.write(tmp_path / f"{value}.wav", np.full(40_000, value, np.int16), 16_000)
    data = problem(clips, negatives=[str(tmp_path)], negative_share=0.25, batch_size=100)
    values = {split: {int(x[0]) for x in own} for split, own in data.negatives.recordings.items()}
    assert [len(values[split]) for split in ("train", "valid", "test")] == [7, 2, 1]
    batch = data.train_batches(0)[3]
    cut = np.isin(batch["audio"], range(1, 11)).all(1) & (np.ptp(batch["audio"], axis=1) == 0)
    assert cut.sum() == pytest.approx(25, abs=1)
    assert len(set(batch["audio"][cut, 0])) > 4
    assert set(batch["audio"][cut, 0]) <= values["train"]
    assert set(batch["label"][cut]) == {data.assets["labels"].index("unknown")}


def test_shipped_speech_stands_in_and_few_clips_get_a_warning(clips, capsys):
    jaxspeech.console.show_logs()
    data = problem(clips, stand_in_negatives=True)
    data.train_batches(0)
    assert sum(map(len, data.negatives.recordings["train"])) > 8 * 60 * 16_000
    assert "too little to evaluate on" in capsys.readouterr().err


def test_a_cut_word_keeps_under_half_of_itself():
    word = np.pad(np.tile(np.int16([900, -900]), 3000), (4000, 6000))
    cut = edits.cut_off(np.tile(word, (20, 1)), Table.draw(np.random.default_rng(0), 20))
    kept = np.count_nonzero(cut, axis=1)
    assert 0 < min(kept) < max(kept) < 3000


@pytest.mark.parametrize(("before", "after"), [(0, 0), (0, 90_000), (70_000, 30_000)])
def test_a_word_is_found_and_centred_in_a_recording_of_any_length(before, after):
    word = np.pad(np.tile(np.int16([900, -900]), 3000), (before, after))
    assert before + 3000 - clipping.centred_start(word, 16_000) == pytest.approx(8000, abs=200)


def test_mining_draws_the_alarms_that_remain():
    def seen(feedback, scores, is_due):
        sums = {
            "alarm_cut": np.array(list(scores)) - mining.NO_CUT,
            "alarm_score": np.array([*scores.values()]),
        }
        return jax.device_get(mining.update(feedback, sums, is_due))

    first = seen(mining.empty(), {5: 0.9, 7: 0.8}, False)
    assert not mining.Alarms(first)
    alarms, rng = mining.Alarms(seen(first, {5: 0.0, 9: 0.4}, True)), np.random.default_rng(0)
    cuts = alarms.draw(Table.draw(rng, 3000))
    assert set(cuts) == {7, 9}
    assert (cuts == 7).mean() == pytest.approx(0.8 / (0.8 + 0.4), abs=0.03)


def test_a_mining_run_resumes_exactly_and_stores_a_threshold_that_holds(train, tmp_path):
    for number in range(5):
        speech = [synthesis.say(word, 50 + number, 0) for word in ("dip", "peak", "flat")]
        soundfile.write(tmp_path / f"{number}.wav", np.concatenate(speech), 16_000)
    hparams = {"negatives": [str(tmp_path)], "negative_share": 0.4, "mined_share": 0.6, "mine_every": 3}
    whole = train("keyword_cnn", tmp_path / "whole", hparams)
    shutil.copytree(whole.path, tmp_path / "cut")
    shutil.rmtree(tmp_path / "cut" / "checkpoints" / "8")
    (tmp_path / "cut" / "calibration.json").unlink()
    resumed = train("keyword_cnn", tmp_path / "cut", hparams)
    assert tiny.losses(resumed) == tiny.losses(whole)
    np.testing.assert_equal(*(flatten(jax.device_get(run.variables)) for run in (resumed, whole)))

    stored, scores = json.loads((resumed.path / "calibration.json").read_text()), resumed.evaluate()
    assert scores["threshold"] == stored["threshold"] == resumed.detector().threshold
    assert (scores["false_alarms_per_hour"], scores["negative_minutes"]) == (0, 0.05)
    assert "Recall against false alarms" in jaxspeech.report(resumed, eval_steps=1).read_text()


@pytest.mark.parametrize(("per_hour", "threshold"), [(4, 0.85), (20_000, 0.5)])
def test_negatives_too_short_to_show_a_rate_do_not_lower_the_threshold(per_hour, threshold):
    negatives = types.SimpleNamespace(recordings={"valid": [np.zeros(16_000, np.int16)]}, are_stand_ins=False)
    quiet = types.SimpleNamespace(events=lambda thresholds: np.zeros((len(thresholds), 1), bool))
    streams = Streams(lambda _: quiet, types.SimpleNamespace(negatives=negatives), [], 16_000)
    assert streams.threshold(per_hour) == threshold
