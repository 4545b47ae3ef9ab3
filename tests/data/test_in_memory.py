"""Examples given in Python make the problems that the same examples in files do."""

import grain
import numpy as np
import pytest

import jaxspeech
from jaxspeech import extend
from jaxspeech.audio import synthesis
from jaxspeech.config.hparams import HParams
from jaxspeech.data import in_memory
from jaxspeech.runs.configuring import configure
from tests import tiny


def problem_of(name, data, **hparams):
    return configure(name, hparams=hparams).with_data(data=data).make_problem()


@pytest.mark.parametrize("form", [list, tuple, iter, np.array, grain.MapDataset.source])
def test_lines_in_any_container_are_the_text_of_a_file(form, numbers):
    lines = (numbers / "train.en").read_text().splitlines()
    from_file = configure("text_chars").with_data(numbers / "train.en").make_problem()
    assert problem_of("text_chars", form(lines)).fingerprint == from_file.fingerprint


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda pairs: tuple(map(list, zip(*pairs, strict=True))),
        lambda pairs: [{"de": de, "en": en} for de, en in pairs],
    ],
)
def test_pairs_keep_their_sides_and_their_splits(form):
    pairs = list(zip(tiny.GERMAN, tiny.ENGLISH, strict=True))
    problem = problem_of(
        "translate", {"train": form(pairs[:7]), "valid": form(pairs[7:])}, source="de", target="en"
    )
    assert [(each.input, each.reference) for each in problem.examples("valid")] == pairs[7:]


def test_clips_keep_their_samples_and_labels():
    words = ["rise", "fall"] * 3
    clips = np.stack([synthesis.say(word, speaker, 0) for speaker, word in enumerate(words)])
    data = {"train": (clips[:4] / 32768, words[:4]), "valid": list(zip(clips[4:], words[4:], strict=True))}
    found = {each.reference: each.input for each in problem_of("keywords", data).examples("valid")}
    np.testing.assert_array_equal([found["rise"], found["fall"]], clips[4:])
    with pytest.raises(jaxspeech.UserError, match="label of example 0"):
        problem_of("keywords", [(clips[0], "../up")])


def test_a_run_scores_a_list_whole(trained):
    assert trained("seq2seq").evaluate(data=[("eins", "one"), ("zwei", "two")])["examples"] == 2


def test_arrays_are_all_seen_and_equal_ones_are_held_out_together():
    hparams, values = HParams([extend.BatchHParams(7)]), np.arange(300) // 2
    problem = extend.ArrayProblem(hparams, in_memory.as_folder({"x": values}, extend.ArrayProblem, hparams))
    train, valid = (
        np.concatenate([batch["x"][batch["weight"] > 0] for batch in problem.eval_batches(split)])
        for split in ("train", "valid")
    )
    assert sorted([*train, *valid]) == list(values) and len(valid) and not {*train} & {*valid}
    epoch = np.concatenate([batch["x"] for batch in problem.train_batches(0)[:50]])[: len(train)]
    assert sorted(epoch) == list(train) != list(epoch)


def test_two_lines_are_enough_to_try_it_and_a_mistake_names_no_cache():
    assert problem_of("text_chars", ["a line", "another line"]).train_batches(0)[3]["weight"].all()
    with pytest.raises(jaxspeech.UserError, match="the given data") as refusal:
        problem_of("text_chars", ["a"])
    assert "examples-v1" not in str(refusal.value)
