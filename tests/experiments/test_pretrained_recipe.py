"""The scripts that make the shipped model. A tone stands in for the speech synthesisers."""

import shutil

import numpy as np
import pytest
from etils import epath

import jaxspeech
from experiments.pretrained import gather, pack, sources, synthesise, vocabulary
from jaxspeech.audio import files
from jaxspeech.recipes.keywords import EIGHT_WORDS
from tests import tiny, whistles

WORDS = [f"{first}{second}x" for first in "bcdfgh" for second in "aeiouy"]


@pytest.fixture(scope="module")
def synthesised(tmp_path_factory):
    """The folder, and what was said for it."""
    folder, said = tmp_path_factory.mktemp("synthesised"), []

    def say(text, rng):
        said.append(text[:-1])
        return whistles.say("dip", 0, 0)

    lines = [*WORDS, "I know, you are happy", "Turn LEFT now; the 3 caf\u00e9s", "the end."]
    (folder / "text").write_text("\n".join(lines), encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthesise, "ENGINES", {"tone": synthesise.Engine(say, 1, 1)})
        flags = [f"--text={folder}/text", f"--output={folder}"]
        assert synthesise.program.run(synthesise.action, flags) == 0
    return folder, said


def test_only_a_keywords_own_clips_say_it(synthesised):
    folder, said = synthesised
    clips = list(folder.glob("words/*/*.wav"))
    assert {path.parent.name for path in clips} == {*EIGHT_WORDS, "common"}
    assert {len(files.read(path, 16_000)) for path in clips} == {16_000}
    assert said[:8] == EIGHT_WORDS
    assert set(said[8 : len(clips)]) <= {*WORDS, "the", "end"}
    assert set(said[len(clips) :]) <= {*WORDS, "i know", "the end"}


def test_gathering_holds_out_real_speakers_alone_and_never_the_kept_out_word(
    synthesised, clips, cli, tmp_path
):
    commands = shutil.copytree(clips, tmp_path / "data" / "speech_commands")
    shutil.copytree(commands / "rise", commands / synthesise.KEPT_OUT)
    shutil.copytree(commands / "fall", tmp_path / "data" / "spoken_digits" / "7")
    (commands / "_background_noise_").mkdir()
    flags = f"--sources={tmp_path}/data", f"--synthesised={synthesised[0]}", f"--output={tmp_path}/out"
    assert "read_speech" in cli(gather, *flags).err
    (tmp_path / "data" / "read_speech").mkdir()
    assert cli(gather, *flags).status == 0

    linked = {split: list((tmp_path / "out" / split).glob("*/*.wav")) for split in ("train", "valid", "test")}
    real = {
        split: {path.name.partition("_")[0] for path in paths if path.resolve().is_relative_to(commands)}
        for split, paths in linked.items()
    }
    assert all(real.values())
    assert sum(map(len, real.values())) == len(set.union(*real.values())) == 20
    assert all(path.resolve().is_relative_to(commands) for path in linked["valid"] + linked["test"])
    assert {"yes", "common_0", "digit_7"} <= {path.parent.name for path in linked["train"]}
    assert not list((tmp_path / "out").glob(f"*/{synthesise.KEPT_OUT}"))
    assert "exists already" in cli(gather, *flags).err


def test_a_packed_run_predicts_the_same_and_names_no_place(train, clips, cli, tmp_path):
    run = train("keyword_cnn", tmp_path / "run", {"stand_in_negatives": True})
    flags = f"--run={run.path}", f"--output={tmp_path}/packed"
    assert cli(pack, *flags).status == 0
    packed = jaxspeech.load(tmp_path / "packed", mesh=tiny.one_device())
    sounds = [whistles.say(word, 0, 0) for word in ("rise", "fall")]
    np.testing.assert_array_equal(
        *([list(result.probabilities.values()) for result in own.predict(sounds)] for own in (run, packed))
    )
    assert packed.detector().threshold == run.detector().threshold
    assert str(clips).encode() not in b"".join(tiny.contents(tmp_path / "packed").values())
    assert "already holds a run" in cli(pack, *flags).err


def test_a_run_without_a_threshold_is_not_packed(trained, cli, tmp_path):
    done = cli(pack, f"--run={trained('seq2seq').path}", f"--output={tmp_path}/packed")
    assert "has no threshold" in done.err
    assert not (tmp_path / "packed").exists()


def test_the_recognisers_vocabulary_lists_what_was_said_and_no_kept_out_word(cli, tmp_path, monkeypatch):
    said = []

    def say(text, rng):
        said.append(text[:-1])
        return whistles.say("dip", 0, 0)

    (tmp_path / "text").write_text("\n".join([*WORDS, "smart computer"]))
    monkeypatch.setattr(vocabulary, "ENGINES", {"tone": synthesise.Engine(say, 1, 1)})
    monkeypatch.setattr(vocabulary, "_TAKES", {"tone": 2})
    assert cli(vocabulary, f"--text={tmp_path}/text", f"--output={tmp_path}/synthesised").status == 0
    assert [utterance.text for utterance in sources.synthesised(epath.Path(tmp_path))] == said
    assert not vocabulary.KEPT_OUT & set(" ".join(said).split())
