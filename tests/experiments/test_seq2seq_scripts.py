import io
import re
import sys

from experiments import train_seq2seq, translate_seq2seq
from tests.tiny import BUNDLED

CORPUS = BUNDLED / "seq2seq" / "checkpoint"
FLAGS = [
    *("--source-corpus", CORPUS / "train.de", "--target-corpus", CORPUS / "train.en"),
    *"--unk-threshold 1 --use-attention --encoder-cell-num-units 24 --encoder-num-layers 1".split(),
    *"--decoder-cell-num-units 24".split(),
    *"--decoder-num-layers 2 --encoder-embedding-size 12 --decoder-embedding-size 12".split(),
]


def translate(cli, monkeypatch, *flags):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((CORPUS / "eval.de").read_bytes())))
    return cli(translate_seq2seq, *flags)


def test_the_translator_takes_the_originals_command_line_and_checkpoint(cli, monkeypatch):
    done = translate(cli, monkeypatch, *FLAGS, "--checkpoint", CORPUS / "model-39")
    assert done.out == (CORPUS / "eval.translated").read_text().replace(" <EOS>", "")


def test_the_trainer_keeps_each_epoch_and_the_translator_needs_no_sizes(cli, monkeypatch, numbers, tmp_path):
    flags = [
        *FLAGS,
        "--source-corpus-eval",
        numbers / "val.de",
        "--target-corpus-eval",
        numbers / "val.en",
        "--num-gpus",
        0,
    ]
    flags += [
        "--use-bidirectional-encoder",
        "--hparams=length_buckets=1",
        "--checkpoint",
        tmp_path / "new" / "model",
    ]
    assert re.findall(r"epoch (\d): eval loss", cli(train_seq2seq, *flags, "--epochs", 2).out) == ["0", "1"]
    assert re.findall(r"epoch (\d): eval loss", cli(train_seq2seq, *flags, "--epochs", 3).out) == ["2"]
    done = translate(cli, monkeypatch, "--checkpoint", tmp_path / "new" / "model-0")
    assert done.out.count("\n") == (CORPUS / "eval.de").read_bytes().count(b"\n")
    assert (
        "has encoder_num_layers=1, not 3"
        in translate(
            cli, monkeypatch, "--checkpoint", tmp_path / "new" / "model", "--encoder-num-layers=3"
        ).err
    )
