import numpy as np
import pytest

import jaxspeech
from jaxspeech import UserError
from tests import tiny
from tests.text.test_corpus_pickle import write_pickle
from tests.tiny import BUNDLED

CHECKPOINT = BUNDLED / "transformer_xl" / "char_plain_ckpt"
TOKENS = ["<eos>", *"zyxwvutsrqponmlkjihgfedcba"]


def write_corpus(folder, tokens=TOKENS):
    write_pickle(folder / "cache.pkl", tokens, np.random.default_rng(0).integers(len(tokens), size=200))
    (folder / "corpus-info.json").write_text(
        f'{{"dataset": "wt2", "vocab_size": {len(tokens)}, "cutoffs": []}}'
    )


def test_training_carries_on_with_the_pickles_vocabulary(tmp_path, capsys):
    write_corpus(tmp_path)
    before = jaxspeech.import_run(
        format="transformer_xl", source=CHECKPOINT, output_dir=tmp_path / "run", data_dir=tmp_path
    )
    assert before.predict("a b z")[0].tokens == 4
    with pytest.raises(UserError, match="'A'"):
        before.predict("A")
    hparams = "batch_size=2,tgt_len=5,mem_len=5"
    after = jaxspeech.train(
        problem="wt2",
        data_dir=tmp_path,
        output_dir=tmp_path / "run",
        hparams=hparams,
        train_steps=5,
        mesh=tiny.one_device(),
    )
    assert "resuming from step 3" in capsys.readouterr().err
    assert [row["step"] for row in after.history() if row["split"] == "train"] == [4, 5]


def test_other_sizes_name_the_tensor_and_both_shapes(tmp_path):
    with pytest.raises(UserError, match=r"ff/layer_1/bias has shape \(24,\).* need \(30,\)"):
        jaxspeech.import_run(
            format="transformer_xl", source=CHECKPOINT, output_dir=tmp_path / "run", hparams="d_inner=30"
        )
    write_corpus(tmp_path, TOKENS[:20])
    with pytest.raises(UserError, match=r"adaptive_softmax/bias has shape \(27,\).* need \(20,\)"):
        jaxspeech.import_run(
            format="transformer_xl", source=CHECKPOINT, output_dir=tmp_path / "run", data_dir=tmp_path
        )
    assert not (tmp_path / "run").exists()
