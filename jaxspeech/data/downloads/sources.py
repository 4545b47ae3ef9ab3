"""Where the benchmarks are published."""

from collections.abc import Mapping
from typing import NamedTuple

from jaxspeech.config.registry import Registry


class Source(NamedTuple):
    """An archive. The data is its folder `inside`, and the plain file at `beside`, if those are set.

    `checksum` is the archive's hash by `algorithm`, or None if the user has turned the check off.
    Parallel text may be only the `sentences` of an archive, and of `others`: the stems of pairs of files,
    each with the stem that it is given. Their suffixes are `languages`.
    """

    summary: str
    url: str
    checksum: str | None
    inside: str = ""
    beside: str | None = None
    algorithm: str = "sha256"
    sentences: Mapping[str, str] = {}
    languages: tuple[str, ...] = ()
    others: tuple["Source", ...] = ()


_GOOGLE = "https://storage.googleapis.com/download.tensorflow.org/data"
_LM1B = "1-billion-word-language-modeling-benchmark-r13output"
_LM1B_VOCABULARY_COMMIT = "75a7fcd71a2abbc8e6034d6028eebdf1b0e2631f"


def _wmt(url: str, checksum: str, stem: str, name: str) -> Source:
    summary = "WMT English and German: Europarl, Common Crawl and News Commentary; 1.7 GB."
    return Source(summary, url, checksum, sentences={stem: name}, languages=("en", "de"))


_WMT_TRAINING = (
    _wmt(
        "http://data.statmt.org/wmt18/translation-task/training-parallel-nc-v13.tgz",
        "17992b7e919cfb754c60f4e754148bc23b80706ad0ed7b34150831a554b40c91",
        "training-parallel-nc-v13/news-commentary-v13.de-en",
        "train.news-commentary",
    ),
    _wmt(
        "http://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz",
        "c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
        "commoncrawl.de-en",
        "train.commoncrawl",
    ),
    _wmt(
        "http://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
        "0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
        "training/europarl-v7.de-en",
        "train.europarl",
    ),
)

SOURCES: Registry[Source] = Registry("data set")
for _name, _source in {
    "speech_commands": Source(
        "Speech Commands v0.02; 2.4 GB; CC BY 4.0.",
        f"{_GOOGLE}/speech_commands_v0.02.tar.gz",
        "af14739ee7dc311471de98f5f9d2c9191b18aedfe957f4a6ff791c709868ff58",
    ),
    "speech_commands_test": Source(
        "Its official 12-class test set; 113 MB.",
        f"{_GOOGLE}/speech_commands_test_set_v0.02.tar.gz",
        "cc2a00c1147c2254e9be3fa0f779d8c17421dc349b86366567a8edfa9acd51df",
    ),
    "mini_speech_commands": Source(
        "Eight of its words, in 8,000 clips.",
        f"{_GOOGLE}/mini_speech_commands.zip",
        "49650f2341b26d886b46b3f4fb8fed59e30300b17550f1ee4a768b3106cf93a0",
        "mini_speech_commands",
    ),
    "librispeech_dev": Source(
        "LibriSpeech's dev-clean, read English; 338 MB; CC BY 4.0.",
        "https://www.openslr.org/resources/12/dev-clean.tar.gz",
        "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
        "LibriSpeech/dev-clean",
    ),
    "wt2": Source(
        "WikiText-2; CC BY-SA.",
        "https://wikitext.smerity.com/wikitext-2-v1.zip",
        "92675f1d63015c1c8b51f1656a52d5bdbc33aafa60cc47a218a66e7ee817488c",
        "wikitext-2",
    ),
    "wt103": Source(
        "WikiText-103; CC BY-SA.",
        "https://wikitext.smerity.com/wikitext-103-v1.zip",
        "242ba0f20b329cfdf1ccc61e9e9e5b59becf189db7f7a81cd2a0e2fc31539590",
        "wikitext-103",
    ),
    "enwik8": Source(
        "The first 100 MB of an English Wikipedia dump.",
        "http://mattmahoney.net/dc/enwik8.zip",
        "547994d9980ebed1288380d652999f38a14fe291a6247c157c3d33d4932534bc",
    ),
    "text8": Source(
        "100 MB of it, cleaned to lower-case letters.",
        "http://mattmahoney.net/dc/text8.zip",
        "a6640522afe85d1963ad56c05b0ede0a0c000dddc9671758a6cc09b7a38e5232",
    ),
    "ptb": Source(
        "Penn Treebank; for research use only.",
        "http://www.fit.vutbr.cz/~imikolov/rnnlm/simple-examples.tgz",
        "30177ea32e27c525793142b6bf2c8e2d",
        "simple-examples/data",
        algorithm="md5",
    ),
    "lm1b": Source(
        "One Billion Word, with its vocabulary.",
        f"http://www.statmt.org/lm-benchmark/{_LM1B}.tar.gz",
        "01ba60381110baf7f189dfd2b8374de371e8c9a340835793f190bdae9e90a34e",
        _LM1B,
        f"https://github.com/rafaljozefowicz/lm/raw/{_LM1B_VOCABULARY_COMMIT}/1b_word_vocab.txt",
    ),
    "translate_ende_wmt32k": _wmt(
        "http://data.statmt.org/wmt19/translation-task/dev.tgz",
        "7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7",
        "dev/newstest2013",
        "valid",
    )._replace(others=_WMT_TRAINING),
}.items():
    SOURCES.add(_name, _source)
