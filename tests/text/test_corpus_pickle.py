import os
import pickle
import sys
import types

import numpy as np
import pytest
from etils import epath

from jaxspeech import UserError
from jaxspeech.text import corpus_pickle
from tests.tiny import BUNDLED


def write_pickle(path, tokens, stream, dataset="wt2"):
    """A cache.pkl as the original writes it under Python 3."""
    with pytest.MonkeyPatch.context() as patch:
        made = []
        for module, name in (("data_utils", "Corpus"), ("vocabulary", "Vocab")):
            kind = type(name, (), {"__module__": module})
            patch.setitem(sys.modules, module, types.SimpleNamespace(**{name: kind}))
            made.append(kind())
        vars(made[1]).update(idx2sym=tokens)
        vars(made[0]).update(vocab=made[1], dataset=dataset, train=stream, valid=stream, test=stream)
        path.write_bytes(pickle.dumps(made[0], protocol=2))


def test_a_python_3_pickle(tmp_path):
    write_pickle(tmp_path / "cache.pkl", ["<eos>", "café"], np.array([1, 0, 1]))
    corpus = corpus_pickle.read(epath.Path(tmp_path / "cache.pkl"))
    assert (corpus.tokens, corpus.streams["test"].tolist()) == (["<eos>", "café"], [1, 0, 1])


def test_any_other_class_is_named_and_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "cache.pkl").write_bytes(pickle.dumps(MakesFolder(), protocol=2))
    with pytest.raises(UserError, match=r"names \w+\.mkdir"):
        corpus_pickle.read(epath.Path(tmp_path / "cache.pkl"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "content",
    [
        (BUNDLED / "transformer_xl" / "py2_corpus" / "cache.pkl").read_bytes()[:-40],
        b"\x80\x02})" + b"2\x86" * 100 + b"Ns.",
        b"\x80\x05\x96" + (2**40).to_bytes(8, "little") + b".",
    ],
    ids=["cut off", "a key of pairs within pairs", "an absurd length"],
)
def test_what_cannot_be_read_to_its_end_is_refused(content, tmp_path):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(UserError, match="truncated"):
        corpus_pickle.read(epath.Path(tmp_path / "a"))
