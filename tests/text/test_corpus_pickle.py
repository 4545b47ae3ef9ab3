import contextlib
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


def test_damage_gives_a_usable_corpus_or_a_user_error(tmp_path):
    intact = (BUNDLED / "transformer_xl" / "py2_corpus" / "cache.pkl").read_bytes()
    rng = np.random.default_rng(0)
    path = epath.Path(tmp_path / "a")
    path.write_bytes(intact[:-40])
    with pytest.raises(UserError, match="truncated"):
        corpus_pickle.read(path)
    for _ in range(500):
        raw = bytearray(intact)
        raw[rng.integers(len(raw))] = rng.integers(256)
        path.write_bytes(raw)
        with contextlib.suppress(UserError):
            corpus = corpus_pickle.read(path)
            assert all(ids.max(initial=0) < len(corpus.tokens) for ids in corpus.streams.values())
