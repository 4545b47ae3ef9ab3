import pytest

from tests.teaching import chords


@pytest.fixture(scope="module", autouse=True)
def in_chords():
    with pytest.MonkeyPatch.context() as patch:
        chords.stand_in(patch)
        yield
