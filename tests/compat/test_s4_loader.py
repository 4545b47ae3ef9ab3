"""`parity/test_s4.py` has the loader's values."""

import jaxspeech
from jaxspeech.audio import synthesis
from jaxspeech.audio.sound import Sound
from jaxspeech.data.downloads import install


def test_download_fetches_the_data_once(tmp_path, monkeypatch):
    asked = []

    def download(name, folder):
        asked.append(name)
        for word, sound in (("yes", "rise"), ("no", "fall")):
            (folder / word).mkdir(parents=True)
            for speaker in range(3):
                Sound(synthesis.say(sound, speaker, 0), 16_000).save(
                    folder / word / f"{speaker}_nohash_0.wav"
                )

    monkeypatch.setattr(install, "download", download)
    assert [len(jaxspeech.speech_commands(tmp_path, part, download=True)) for part in ("train", "val")] == [
        2,
        2,
    ]
    assert asked == ["speech_commands"]
