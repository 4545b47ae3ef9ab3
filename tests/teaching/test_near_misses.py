import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxspeech.teaching import lexicon, near_misses, voices
from jaxspeech.text import phones


@given(st.text("".join(phones.PHONES) + " ˈːɾɐ.?"))
def test_splitting_loses_nothing_up_to_the_last_phone(ipa):
    spelt = "".join(phone.spelling for phone in phones.split(ipa))
    assert ipa.startswith(spelt) and not phones.split(ipa[len(spelt) :])


@pytest.mark.parametrize("text", ["go", "eye eye", "computer", "hey k nine", "open the pod bay doors"])
def test_near_misses_are_varied_and_never_hold_the_phrase(text):
    ipa = voices.pronounce(text)
    made = list(itertools.islice(near_misses.draw([ipa], np.random.default_rng(0)), 100))
    assert len(set(made)) > 50
    assert not any(near_misses.holds(phones.numbers(x), phones.numbers(ipa)) for x in made)


@pytest.mark.parametrize(
    ("whole", "expected"),
    [("hey computer now", True), ("combuter", True), ("commuter", False), ("compute", False)],
)
def test_only_a_swap_of_like_phones_still_holds_a_phrase(whole, expected):
    assert near_misses.holds(*(phones.numbers(voices.pronounce(x)) for x in (whole, "computer"))) == expected


@given(st.lists(st.integers(1, 3), max_size=5), st.lists(st.integers(1, 3), max_size=5))
def test_the_distance_is_the_fewest_edits(first, second):
    def edits(a, b):
        if not (a and b):
            return len(a) + len(b)
        return min(edits(a[1:], b) + 1, edits(a, b[1:]) + 1, edits(a[1:], b[1:]) + (a[0] != b[0]))

    assert lexicon.distances(first, np.array([[*second, 0, 0]])) == edits(first, second)
