"""Audio files and arrays in every form give the same samples, or are named."""

import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqkit.data.audio.clips import ClipReader, as_audio
from seqkit.errors import InputError

RATE = 16_000


def tone(hertz=440, rate=RATE):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)


def read(item):
    return as_audio(item, "the clip").samples(RATE)


def chunk(name, content):
    return name + struct.pack("<I", len(content)) + content + b"\0" * (len(content) % 2)


def wave(bits, kind="pcm", extensible=False):
    """A WAV file of the tone, packed by hand, with JUNK and odd-sized chunks around the data."""
    if kind == "float":
        data = tone().astype(f"<f{bits // 8}").tobytes()
    else:
        whole = np.round(tone() * 2 ** (bits - 1)).astype("<i8") + 128 * (bits == 8)
        data = whole.view("u1").reshape(-1, 8)[:, : bits // 8].tobytes()
    tag = 3 if kind == "float" else 1
    sizes = 1, RATE, RATE * bits // 8, bits // 8, bits
    form = struct.pack("<HHIIHH", 0xFFFE if extensible else tag, *sizes)
    if extensible:
        form += struct.pack("<HHII", 22, bits, 4, tag) + bytes.fromhex("00001000800000aa00389b71")
    chunks = [(b"JUNK", bytes(27)), (b"fmt ", form), (b"note", b"odd"), (b"data", data)]
    body = b"".join(chunk(*pair) for pair in [*chunks, (b"tail", b"x")])
    return chunk(b"RIFF", b"WAVE" + body)


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize(
    ("bits", "kind"), [(8, "pcm"), (16, "pcm"), (24, "pcm"), (32, "pcm"), (32, "float")]
)
def test_every_depth_decodes_alike(bits, kind, extensible):
    Path("tone.wav").write_bytes(wave(bits, kind, extensible))
    np.testing.assert_allclose(read("tone.wav"), tone(), atol=max(2.0**-bits, 1e-7))


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff", "au", "w64", "rf64"])
def test_a_truncated_file_is_named(suffix):
    path = Path(f"cut.{suffix}")
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, 3 * RATE), RATE)
    assert len(read(path)) == 3 * RATE
    content = path.read_bytes()
    for length, problem in ((len(content) * 2 // 3, "truncated"), (30, "truncated"), (0, "empty")):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=f"{path} is {problem}"):
            read(path)


def test_a_recording_whose_size_was_never_written_is_not_taken_as_empty():
    soundfile.write("a.wav", np.full(8000, 0.1), 16_000)
    content = Path("a.wav").read_bytes()
    Path("a.wav").write_bytes(content[:40] + bytes(4) + content[44:])
    with pytest.raises(InputError, match="recorder is interrupted"):
        as_audio("a.wav", "a").samples(16_000)


def test_a_file_written_to_a_pipe_is_not_taken_as_truncated():
    head, _, rest = wave(16).partition(b"data")
    Path("piped.wav").write_bytes(head + b"data\xff\xff\xff\xff" + rest[4 : 4 + 2 * RATE])
    np.testing.assert_allclose(read("piped.wav"), tone(), atol=1e-4)


@pytest.mark.parametrize("rate", [8_000, 44_100, 48_000, 96_000])
def test_any_rate_keeps_the_band_and_nothing_aliases_into_it(rate):
    high = tone(12_000, rate) if rate > 24_000 else 0
    soundfile.write(
        "two.wav", np.stack([tone(440, rate) + high, tone(440, rate)], 1), rate, "FLOAT"
    )
    # Folded, 12 kHz would be a 4 kHz tone of amplitude 0.25.
    np.testing.assert_allclose(read("two.wav")[200:-200], tone()[200:-200], atol=1e-4)


def test_arrays_are_scaled_by_their_type():
    forms = [
        (tone().tolist(), RATE),
        (RATE, (tone() * 2**15).astype("int16")),
        ((tone() * 2**31).astype("int32")[:, None], float(RATE)),
        (np.round(tone() * 128 + 128).astype("uint8"), np.int64(RATE)),
    ]
    for audio in ClipReader().unlabelled(forms):
        np.testing.assert_allclose(audio.samples(RATE), tone(), atol=1 / 256)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (tone(), r"\(samples, rate\)"),
        ((tone(), 16), "must be 1,000 to 768,000"),
        ((tone() * 32768, RATE), "divide 16-bit values"),
        ((tone() * np.nan, RATE), "has nan"),
        (([1, 2, 3], RATE), "got int64"),
        ((np.zeros((2, 900)), RATE), "Transpose"),
        ("absent.wav", "absent.wav cannot be read"),
        (__file__, "not audio that libsndfile reads"),
    ],
)
def test_what_would_be_misread_is_refused(item, message):
    with pytest.raises(InputError, match=message):
        ClipReader().unlabelled(item)[0].samples(RATE)
