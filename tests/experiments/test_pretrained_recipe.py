"""The scripts that make the shipped model. A tone stands in for the speech synthesisers."""

import shutil

import jax
import numpy as np
import pytest
from etils import epath
from flax.traverse_util import unflatten_dict
from safetensors.numpy import load_file

import jaxspeech
from experiments.pretrained import gather, pack, sources, start, synthesise
from jaxspeech import pretrained
from jaxspeech.audio import files, synthesis
from jaxspeech.models.phone_recogniser import QuickRecogniser, RecogniserHParams
from jaxspeech.recipes.keywords import EIGHT_WORDS
from tests import tiny

WORDS = [f"{first}{second}x" for first in "bcdfgh" for second in "aeiouy"]


@pytest.fixture(scope="module")
def synthesised(tmp_path_factory):
    """The folder, and what was said for it."""
    folder, said = tmp_path_factory.mktemp("synthesised"), []

    def say(text, rng):
        said.append(text[:-1])
        return synthesis.say("dip", 0, 0)

    lines = [*WORDS, "I know, you are happy", "Turn LEFT now; the 3 caf\u00e9s", "the end.", "smart computer"]
    (folder / "text").write_text("\n".join(lines), encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthesise, "ENGINES", {"tone": synthesise.Engine(say, 2, 1)})
        flags = [f"--text={folder}/text", f"--output={folder}/synthesised"]
        assert synthesise.program.run(synthesise.action, flags) == 0
    return folder, said


def test_the_list_has_what_was_said_and_only_a_keywords_own_clips_say_it(synthesised):
    folder, said = synthesised
    listed = sources.synthesised(epath.Path(folder))
    assert [each.text for each in listed] == said[: len(listed)] and said[:16] == EIGHT_WORDS * 2
    assert not {*EIGHT_WORDS, *synthesise.KEPT_OUT} & set(" ".join(said[16:]).split())
    assert set(said[len(listed) :]) <= {*WORDS, "i know", "the end"}
    assert len(files.read(folder / "synthesised" / "sentences" / "tone_0.wav", 16_000)) >= 60 * 16_000


def test_gathering_holds_out_whole_speakers_and_readers_and_never_a_kept_out_word(
    synthesised, clips, cli, tmp_path, monkeypatch
):
    data, clip = tmp_path / "data", clips / "rise" / "voice000_nohash_0.wav"
    shutil.copytree(synthesised[0] / "synthesised", data / "synthesised")
    for word in ("yes", "happy", "wow"):
        shutil.copytree(clips / "rise", data / "speech_commands_large" / word)
    single = ["spoken_digits/one/theo_nohash_0", "spoken_digits/one/lucas_nohash_0", "noise/esc10/dog"]
    single += ["speech_commands_large/_background_noise_/hum", "read_speech/train/a", "read_speech/test/b"]
    texts = {"train-clean-5/1": ["GO ON", "NO"], "dev-other/2": ["A"], "dev-clean/3": ["GO ON", "B"]}
    for place, lines in texts.items():
        reader = place[-1]
        single += [f"librispeech/{place}/0/{reader}-0-{n}" for n in range(len(lines))]
        (chapter := data / "librispeech" / place / "0").mkdir(parents=True)
        (chapter / f"{reader}-0.trans.txt").write_text(
            "".join(f"{reader}-0-{n} {x}\n" for n, x in enumerate(lines))
        )
    for name in single:
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(clip, data / f"{name}.{'flac' if 'libri' in name else 'wav'}")
    monkeypatch.setattr(gather, "_TONES_AND_KNOCKS", 2)
    flags = f"--sources={data}", f"--output={tmp_path}/out"
    assert cli(gather, *flags).status == 0

    def linked(pattern):
        return sorted(path.name.partition("_")[0] for path in (tmp_path / "out").glob(pattern))

    voices = [set(linked(f"clips/{split}/*/*")) for split in ("train", "valid", "test")]
    assert all(voices) and sum(map(len, voices)) == len(set.union(*voices))
    assert {"tone", "lucas"} <= voices[0] and "theo" in voices[1] and not linked("clips/*/*/*happy*")
    assert linked("clips/_negatives_/read_*/train/*") == ["1-0-0", "2-0-0"]
    assert linked("talkers/*") == ["1-0-0", "1-0-1", "2-0-0"]
    assert (linked("held_out/valid/*"), linked("noises/*")) == (["3-0-1", "a"], ["dog", *["made"] * 3])
    assert "exists already" in cli(gather, *flags).err


def test_the_start_hears_as_the_quick_recogniser_does(cli, tmp_path):
    assert cli(start, f"--output={tmp_path}/start").status == 0
    run, audio = (
        jaxspeech.load(tmp_path / "start", mesh=tiny.one_device()),
        synthesis.say("dip", 0, 0)[None] / 32768,
    )
    x, quick = run.task.features(audio), QuickRecogniser(RecogniserHParams())
    ours = jax.jit(lambda own: run.model.apply(own, x, run.model.initial_memory(x), method="hear"))(
        run.variables
    )[1]
    shipped = {
        name: x.astype(np.float32) for name, x in load_file(pretrained.PHONES / "quick.safetensors").items()
    }
    theirs = jax.jit(quick.apply)(unflatten_dict(shipped, sep="."), audio, quick.initial_memory(1))[
        0
    ].features
    np.testing.assert_allclose(ours[:, :25], theirs, atol=1e-3)


def test_a_packed_run_predicts_the_same_and_names_no_place(train, clips, cli, tmp_path):
    run = train("keyword_cnn", tmp_path / "run", {"stand_in_negatives": True})
    flags = f"--run={run.path}", f"--output={tmp_path}/packed"
    assert cli(pack, *flags).status == 0
    packed = jaxspeech.load(tmp_path / "packed", mesh=tiny.one_device())
    sounds = [synthesis.say(word, 0, 0) for word in ("rise", "fall")]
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
