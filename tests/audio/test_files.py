import av
import numpy as np
import pytest
import soundfile
import soxr

from jaxspeech import UserError
from jaxspeech.audio import channels, clips, conversion, files, synthesis
from jaxspeech.audio.sound import to_wav

SOUND = synthesis.say("peak", 0, 0)


def read(source):
    return channels.mixed(files.stream(source, 16_000))


def likeness(samples):
    """The best correlation with SOUND over small delays, which lossy codecs add."""
    a, b = samples.astype(float), SOUND.astype(float)
    size = len(a) + len(b)
    return (
        np.fft.irfft(np.fft.rfft(a, size) * np.fft.rfft(b, size).conj()).max()
        / np.linalg.norm(a)
        / np.linalg.norm(b)
    )


def write_with_ffmpeg(path, codec, samples):
    """Mono int16 at 16 kHz, saved as stereo at 48 kHz."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=48_000)
        frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
        frame.sample_rate = 16_000
        container.mux(stream.encode(frame) + stream.encode(None))


def forget_size(path, size=b"\xff\xff\xff\xff"):
    """Gives a WAV file the header of one that was written to a pipe."""
    raw = path.read_bytes()
    at = raw.index(b"data") + 4
    path.write_bytes(raw[:4] + size + raw[8:at] + size + raw[at + 4 :])


@pytest.mark.parametrize(
    ("format", "subtype"),
    [
        ("WAV", "PCM_16"),
        ("WAV", "PCM_24"),
        ("WAV", "FLOAT"),
        ("WAVEX", "DOUBLE"),
        ("RF64", "PCM_32"),
        ("FLAC", "PCM_16"),
        ("AIFF", "PCM_16"),
    ],
)
def test_lossless_files_give_the_very_samples(format, subtype, tmp_path):
    soundfile.write(
        tmp_path / "a",
        SOUND / 32768 if subtype in ("FLOAT", "DOUBLE") else SOUND,
        16_000,
        subtype,
        format=format,
    )
    np.testing.assert_array_equal(read(tmp_path / "a"), SOUND)


@pytest.mark.parametrize(
    ("name", "subtype", "rate"),
    [("a.wav", "ALAW", 8000), ("a.wav", "PCM_U8", 96_000), ("a.ogg", None, 44_100), ("a.mp3", None, 48_000)],
)
def test_other_rates_with_the_sound_in_one_channel(name, subtype, rate, tmp_path):
    sound = soxr.resample(SOUND / 32768, 16_000, rate)
    soundfile.write(tmp_path / name, np.stack([0 * sound, sound], 1), rate, subtype)
    samples = read(tmp_path / name)
    assert likeness(samples) > 0.97
    assert samples.std() == pytest.approx(SOUND.std(), rel=0.05)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_big_endian_wav(subtype, tmp_path):
    pair = np.c_[SOUND, SOUND[::-1]]
    soundfile.write(tmp_path / "a.wav", pair / 32768 if subtype == "FLOAT" else pair, 16_000, subtype, "BIG")
    np.testing.assert_array_equal(files.read(tmp_path / "a.wav", 16_000), pair)


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.webm", "libopus")])
def test_what_phones_and_browsers_save(name, codec, tmp_path):
    write_with_ffmpeg(tmp_path / name, codec, SOUND)
    assert likeness(read(tmp_path / name)) > 0.95


@pytest.mark.parametrize("tail", [b"", b"TAG" + bytes(125), b"APETAGEX" + bytes(range(256)) * 9], ids=len)
def test_an_mp3_that_does_not_tell_its_length_is_read_to_its_end(tail, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.001, 4000)
    sound = soxr.resample(np.concatenate([noise, np.zeros(60_000), SOUND / 32768]), 16_000, 44_100)
    soundfile.write(tmp_path / "a.mp3", sound, 44_100, bitrate_mode="VARIABLE", compression_level=0.3)
    raw = (tmp_path / "a.mp3").read_bytes()
    (tmp_path / "a.mp3").write_bytes(raw[raw.index(b"\xff\xfb", raw.index(b"LAME")) :] + tail)
    assert likeness(read(tmp_path / "a.mp3")) > 0.95


@pytest.mark.parametrize("size", [b"\0\0\0\0", b"\xff\xff\xff\xff"])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_a_header_of_unknown_size(size, subtype, tmp_path):
    soundfile.write(tmp_path / "a.wav", SOUND / 32768 if subtype == "FLOAT" else SOUND, 16_000, subtype)
    forget_size(tmp_path / "a.wav", size)
    np.testing.assert_array_equal(read(tmp_path / "a.wav"), SOUND)


def test_chunks_before_and_after_the_samples_are_not_heard(tmp_path):
    raw, odd = to_wav(SOUND, 16_000), b"note\5\0\0\0hello\0"
    body = raw[8:36] + odd + raw[36:] + odd
    (tmp_path / "a.wav").write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body)
    np.testing.assert_array_equal(read(tmp_path / "a.wav"), SOUND)


@pytest.mark.parametrize("content", [b"", b"RIFF\x24\0\0\0WAVEjunk", b"<html>not found</html>"])
def test_an_unreadable_file_is_named(content, tmp_path):
    (tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(UserError, match=r"bad\.wav"):
        read(tmp_path / "bad.wav")


def test_an_encoding_with_no_decoder_is_refused():
    raw = to_wav(SOUND, 16_000)
    with pytest.raises(UserError, match="unknown encoding"):
        read(raw[:20] + b"\x77\x77" + raw[22:])


def test_arrays_are_scaled_by_their_type():
    for samples in (SOUND, SOUND / 32768, SOUND.astype(np.int32) << 16, np.stack([SOUND, SOUND], 1)):
        np.testing.assert_array_equal(conversion.from_array(samples, 16_000, 16_000)[:, -1], SOUND)
    assert conversion.from_array(np.uint8([0, 128, 192]), 16_000, 16_000).tolist() == [[-32768], [0], [16384]]
    for samples, message in [
        (SOUND.astype(float), "divide by 32768"),
        (SOUND.astype(np.int32), r"astype\(np.int16\)"),
        (SOUND.astype(np.int32) * 255, "multiply 24-bit samples by 256"),
        (np.full(9, np.nan), "NaN"),
        (SOUND[None], "shape"),
        (SOUND[:0], "no samples"),
    ]:
        with pytest.raises(UserError, match=message):
            conversion.from_array(samples, 16_000, 16_000)


def test_a_clip_is_kept_padded_or_found_in_silence():
    np.testing.assert_array_equal(clips.fit(SOUND, 16_000), SOUND)
    np.testing.assert_array_equal(clips.fit(SOUND[:100], 16_000), np.pad(SOUND[:100], (0, 15_900)))
    assert likeness(clips.fit(np.pad(SOUND, (50_000, 81_234)), 16_000)) > 0.98
