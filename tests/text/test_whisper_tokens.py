import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxspeech import UserError
from jaxspeech.text.whisper_tokens import WhisperTokenizer
from tests import whisper_files
from tests.whisper_files import GENERATION, ID

ASSETS = {"tokenizer": whisper_files.tokenizer().to_str().encode(), "generation": GENERATION}
TOKENIZER = WhisperTokenizer(ASSETS)
TEXTS = st.lists(st.sampled_from([*"aé日 ,<|>🙂", " rise", "<|en|>", "<|0.02|>", "<|endoftext|>"])).map(
    "".join
)


@given(TEXTS, st.sampled_from(["en", "zh"]))
def test_text_stays_text_and_its_words_spell_it(text, language):
    ids = TOKENIZER.encode(text)
    assert all(id < TOKENIZER.end for id in ids)
    assert TOKENIZER.decode([TOKENIZER.start, *ids, ID["0.04"], TOKENIZER.end]) == " ".join(text.split())
    words = TOKENIZER.words(ids, language)
    assert "".join(word for word, _ in words).split() == text.split()
    places = [place for _, own in words for place in own]
    assert places == sorted(set(places)) and all(own for _, own in words)


def test_a_word_keeps_its_punctuation_but_not_the_time_of_it():
    assert TOKENIZER.words(TOKENIZER.encode("rise, fall"), "en") == [
        (" rise,", range(1)),
        (" fall", range(2, 3)),
    ]
    assert [word for word, _ in TOKENIZER.words(TOKENIZER.encode("日本。"), "zh")] == [" 日", "本。"]


@pytest.mark.parametrize("name", ["de", "German", "de-AT", "de_DE", "<|de|>"])
def test_a_language_has_many_spellings(name):
    assert TOKENIZER.language(name) == "de"


def test_what_a_model_lacks_is_named():
    with pytest.raises(UserError, match="lacks the language 'French'; it has de, en, zh"):
        TOKENIZER.language("French")
    with pytest.raises(UserError, match="did you mean 'german'"):
        TOKENIZER.language("germen")
    english = WhisperTokenizer(ASSETS | {"generation": {"is_multilingual": False}})
    assert english.opening(english.language("English"), "transcribe") == [
        ID["startoftranscript"],
        ID["notimestamps"],
    ]
    with pytest.raises(UserError, match="lacks the language 'de'"):
        english.language("de")
    with pytest.raises(UserError, match="cannot translate"):
        english.opening("en", "translate")
