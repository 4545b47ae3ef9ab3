"""Takes that hold more than their word: the speech in them is found, and is never cropped."""

import numpy as np
import pytest
import soundfile

from jaxspeech import UserError
from jaxspeech.audio import clips
from jaxspeech.data.recordings import speech
from jaxspeech.tasks.keywords import report
from jaxspeech.tasks.keywords.word_search import WordSearch
from tests.data.test_keywords import load
from tests.test_pretrained import CLIPS, HUM, KNOCK, PAUSE

WORDS = CLIPS // 8
TAPPED = [np.r_[word, PAUSE, KNOCK] for word in WORDS]


def teach(folder, takes, hparams=""):
    (folder / "rise").mkdir(exist_ok=True)
    for number, take in enumerate(takes):
        soundfile.write(folder / "rise" / f"{number}.wav", take, 16_000)
    return load(
        folder,
        f"words=[rise],stand_in_negatives=false,{hparams}".strip(","),
        hparams_set="bc_resnet_own_words",
    )


def energy(samples):
    return np.square(samples, dtype=float).sum()


@pytest.mark.parametrize("centred", [True, False])
def test_teaching_takes_the_word_and_not_a_louder_knock(centred, tmp_path):
    problem = teach(tmp_path, TAPPED, f"centre_words={centred}")
    batch = problem.train_batches(0)[0]
    taught = {row.tobytes(): row for row in batch["audio"][batch["label"] == 0]}.values()
    expected = [energy(WORDS[i]) for i in problem.members["train"]]
    assert sorted(map(energy, taught)) == pytest.approx(sorted(expected), rel=0.02)
    assert [energy(problem.clip(i)) for i in range(3)] == pytest.approx(list(map(energy, WORDS)), rel=0.02)


@pytest.mark.parametrize("pause", [3000, 16_000])
@pytest.mark.parametrize(("hertz", "decay"), [(120, 600), (900, 1e9)], ids=["thud", "beep"])
def test_a_louder_thud_or_beep_is_no_part_of_the_speech(hertz, decay, pause):
    time = np.arange(4000)
    noise = (30_000 * np.sin(2 * np.pi * hertz * time / 16_000) * np.exp(-time / decay)).astype(np.int16)
    for word in WORDS:
        found = speech.find(np.r_[word, PAUSE[:pause], noise][:, None], 16_000)
        assert found.start < clips.extent(word, 0.5)[0] < found.stop <= len(word)


def test_training_takes_the_channel_that_has_the_speech(tmp_path):
    takes = [
        np.c_[HUM, WORDS[0]],
        np.c_[WORDS[1], -WORDS[1]],
        np.c_[clips.window(KNOCK, 0, 16_000), PAUSE, WORDS[2], HUM],
    ]
    np.testing.assert_array_equal(list(map(teach(tmp_path, takes).clip, range(3))), WORDS)


def test_a_phrase_is_refused_by_name_unless_the_window_fits_it(tmp_path):
    phrase = np.concatenate([np.pad(word[slice(*clips.extent(word, 0.001))], 1600) for word in WORDS])
    takes = [np.pad(phrase, 8000 + n) for n in range(3)]
    with pytest.raises(UserError, match=r"rise/\d\.wav \(1\.\d\d s\).* clip_samples=\d+") as refusal:
        teach(tmp_path, takes).train_batches(0)
    problem = teach(tmp_path, takes, str(refusal.value).partition("hparam ")[2].split()[0])
    problem.train_batches(0)
    assert energy(problem.clip(0)) == pytest.approx(energy(phrase), rel=0.002)


def test_the_report_shows_the_part_of_each_take_that_was_used(tmp_path):
    problem = teach(tmp_path, TAPPED)
    page = report._takes(problem, 16_000).replace("\n", "")
    assert len(problem.long_takes()) == 3
    for name, _, used in problem.long_takes():
        assert used.start < 8000 < used.stop < 32_000
        assert f"<td>{name}</td><td>2.25</td><td>{used.start / 16_000:.2f}</td>" in page


def test_a_run_that_knows_no_silence_labels_the_speech_in_a_long_clip():
    def by_level(windows):
        return np.eye(2)[(abs(windows).max(1) > 10_000).astype(int)]

    search = WordSearch(by_level, ["quiet", "loud"], clips.ClipHParams(), 1600)
    assert energy(search([TAPPED[0][:, None]])) == pytest.approx(energy(WORDS[0]), rel=0.02)
    assert energy(search([np.r_[PAUSE, KNOCK, PAUSE][:, None]])) == energy(KNOCK)
