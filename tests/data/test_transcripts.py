"""Recordings with transcripts, in each layout that people have them in."""

import json
import shutil

import numpy as np
import pytest
import soundfile

import jaxspeech
from jaxspeech import UserError
from jaxspeech.audio import synthesis
from jaxspeech.runs.configuring import configure
from jaxspeech.runs.run import opened
from tests import tiny, whisper_files
from tests.whisper_files import ID


def problem(data_dir=None, data=None, **hparams):
    hparams = whisper_files.SIZES | {"batch_size": 4, "noise_share": 0, "language": "en"} | hparams
    config = configure("transcribe", hparams=hparams, data_dir=data_dir, data=data)
    return config.make_problem(opened(jaxspeech.load(tiny.whisper())).assets)


def record(path, number=0, seconds=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.tile(synthesis.say("rise", number, 0), seconds), 16_000)


def texts(own, *splits):
    return sorted(x.reference for split in splits or ("train", "valid", "test") for x in own.examples(split))


def test_librispeech_is_split_by_its_subsets_or_else_by_speaker(tmp_path):
    for speaker, subset in enumerate(["train-clean-100"] * 4 + ["dev-clean", "test-other"]):
        chapter = tmp_path / "LibriSpeech" / subset / str(speaker) / "7"
        for take in (0, 1):
            record(chapter / f"{speaker}-7-{take}.flac", 2 * speaker + take)
        (chapter / f"{speaker}-7.trans.txt").write_text(
            "".join(f"{speaker}-7-{n} IT'S {speaker}\n" for n in (0, 1))
        )
    whole = problem(tmp_path, language=None)
    assert (texts(whole, "valid"), texts(whole, "test")) == (["it's 4"] * 2, ["it's 5"] * 2)
    subset = problem(tmp_path / "LibriSpeech" / "train-clean-100")
    speakers = [set(texts(subset, split)) for split in ("train", "valid", "test")]
    assert all(speakers) and sum(map(len, speakers)) == 4
    assert len(texts(problem(tmp_path / "LibriSpeech" / "train-clean-100", hold_out=False), "valid")) == 8


def test_common_voice_has_its_splits_its_language_and_its_stray_quotation_marks(tmp_path):
    rows = {"train": ['"Ja', "Nein"], "dev": ["Gut"], "test": ['Er sagt "so"'], "invalidated": ["Falsch"]}
    for number, (name, sentences) in enumerate({**rows, "validated": ["Ja"]}.items()):
        lines = ["client_id\tpath\tsentence_id\tsentence\tup_votes\tlocale"]
        for take, sentence in enumerate(sentences):
            record(tmp_path / "clips" / f"{name}{take}.mp3", 2 * number + take)
            lines.append(f"{name}\t{name}{take}.mp3\tab\t{sentence}\t2\tde")
        (tmp_path / f"{name}.tsv").write_text("\n".join(lines))
    own = problem(tmp_path, language=None)
    assert [texts(own, split) for split in ("train", "valid", "test")] == [
        rows[x] for x in ("train", "dev", "test")
    ]
    assert set(own.train_batches(0)[0]["previous"][:, 1]) == {ID["de"]}


TABLES = {
    "plain.csv": 'path,text\na/0.wav,"Ja, schön"\na/1.wav,zwei\n'.encode(),
    "excel.csv": "\ufeffFile Name;Transcription;Notes\r\na\\0.wav;Ja, scho\u0308n;x\r\n".encode()
    + b"./a/1.wav; zwei ;\r\n;;\r\n",
    "unicode.tsv": "sentence\taudio\nJa, schön\ta/0.wav\nzwei\ta/1.wav\n".encode("utf-16"),
    "nemo.jsonl": b'{"audio_filepath": "a/0.wav", "duration": 0.5, "text": "Ja, sch\\u00f6n"}\n'
    b'{"audio_filepath": "a/1.wav", "duration": 9, "text": "zwei"}\n',
    "datasets.jsonl": b'{"audio": {"path": "a/0.wav"}, "sentence": "Ja, sch\\u00f6n"}\n'
    b'{"audio": {"path": "a/1.wav"}, "sentence": "zwei"}\n',
}


@pytest.fixture
def folder(tmp_path):
    for number in (0, 1):
        record(tmp_path / "a" / f"{number}.wav", number)
    return tmp_path


@pytest.mark.parametrize("name", TABLES)
def test_a_table_as_people_save_it_gives_the_same_data(name, folder):
    for each in ("plain.csv", name):
        (folder / each).write_bytes(TABLES[each])
    assert texts(problem(folder / name)) == ["Ja, schön", "zwei"]
    assert problem(folder / name).fingerprint == problem(folder / "plain.csv").fingerprint


def test_rows_may_be_parts_of_one_long_recording(folder):
    record(folder / "long.wav", seconds=9)
    (folder / "parts.csv").write_text("wav,words,start,end\nlong.wav,a,0.5,2\nlong.wav,b,8,9.05\n")
    own = problem(folder / "parts.csv", audio_column="wav", text_column="words", hold_out=False)
    assert [len(x.input) for x in own.examples("valid")] == [24_000, 16_000]


@pytest.mark.parametrize(
    ("table", "hparams", "message"),
    [
        ("path,text\na/0.wav,x\na/9.wav,y", {}, r"1 recording\(s\) cannot be found: .*9.wav \(.*line 3\)"),
        ("path,text\na/0.wav,x\ntrain.csv,y", {}, "line 3: cannot use .*damaged"),
        ("path,text\na/0.wav,x\na/1.wav, ", {}, "are empty: .*line 3.*empty_is_silence"),
        ("path,text\n,x", {}, "line 2, names no recording"),
        ("path,text\nhttp://127.0.0.1:9/a.wav,x", {}, "must name local files"),
        ("clip,words\na/0.wav,x", {}, "give audio_column=NAME,text_column=NAME"),
        ("path,text,sentence\na/0.wav,x,y", {}, "cannot tell which columns"),
        ("path,text\na/0.wav,x, y", {}, "line 2, has 3 field"),
        ("path,text,start,end\na/0.wav,x,0,5", {}, "beyond the 1.00 s"),
        ("path,text,start\na/0.wav,x,0:01", {}, "no number of seconds"),
        ("path,text\na/0.wav,x", {"language": None}, "give the hparam language"),
        ("path,text,locale\na/0.wav,x,fr", {"language": None}, "line 2: this model lacks the language 'fr'"),
        (f"path,text\na/0.wav,{'x' * 50}", {}, "too long .* 40 tokens: .*line 2 has 56 tokens"),
    ],
)
def test_a_mistake_is_named(table, hparams, message, folder):
    (folder / "train.csv").write_text(table)
    with pytest.raises(UserError, match=message):
        problem(folder / "train.csv", **hparams).train_batches(0)


def test_a_long_recording_is_refused_in_training_and_still_transcribed_in_evaluation(folder, capsys):
    record(folder / "long.wav", seconds=3)
    for number, name in enumerate(("train", "dev")):
        (folder / f"{name}.csv").write_text(f"path,text\na/{number}.wav,short\nlong.wav,long")
    with pytest.raises(UserError, match=r"line 3 lasts 3\.00 s.*skip_too_long"):
        problem(folder).train_batches(0)
    own = problem(folder, skip_too_long=True)
    assert set(own.train_batches(0)[0]["length"]) == {16_000}
    assert "They are left out" in capsys.readouterr().err
    assert own.eval_batches("valid")[0]["weight"].any(1).sum() == 1
    assert (len(own.references("valid", None)[0]), own.overlap("valid")) == (2, 1)


def test_the_loss_is_over_the_language_the_text_and_its_end_or_over_no_speech():
    pairs = [(synthesis.say("rise", 0, 0), "rise fall")]
    silent = problem(data={"train": [(np.zeros(99), "")]}, empty_is_silence=True).train_batches(0)[0]
    assert set(silent["targets"][silent["weight"] > 0]) == {ID["nospeech"]}
    batch = problem(data={"train": pairs}, noise_share=0.5).train_batches(0)[0]
    learnt = {
        tuple(targets[weight > 0]) for targets, weight in zip(batch["targets"], batch["weight"], strict=True)
    }
    assert learnt == {(ID["en"], 259, 263, ID["endoftext"]), (ID["nospeech"],)}


def test_a_moved_folder_is_the_same_data_and_a_changed_transcript_is_not(transcripts, tmp_path):
    copy = shutil.copytree(transcripts, tmp_path / "copy")
    (copy / "run" / "assets").mkdir(parents=True)
    (copy / "run" / "assets" / "index.json").write_text(json.dumps({}))
    assert problem(copy).fingerprint == problem(transcripts).fingerprint
    (copy / "metadata.csv").write_text((copy / "metadata.csv").read_text().replace(",rise,", ",up,", 1))
    assert problem(copy).fingerprint != problem(transcripts).fingerprint
