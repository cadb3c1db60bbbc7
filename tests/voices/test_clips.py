"""Getting and decoding reference clips. Only the test's own loopback server is ever asked for one."""

import base64
import gc
import struct
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest

from clips import decoded, encoded, web_server
from servers import data_uri
from talkwire.audio.output import wav_header
from talkwire.limits import MAX_CLIP_BYTES
from talkwire.voices.sources import Sources, is_public
from talkwire_engine.errors import TurnError
from tiny_qwen import clip
from tiny_qwen import clip_samples as true_samples

CLIP = clip(1.5)
LOOPBACK = Sources(domains=("127.0.0.1",))


@pytest.mark.parametrize(
    "form",
    [
        ("wav", "pcm_s16le", 8000, "mono"),
        ("wav", "pcm_s24le", 96_000, "5.1"),
        ("wav", "pcm_f32le", 44_100),
        ("wav", "pcm_u8", 22_050),
        ("wav", "pcm_s64le"),
        ("wav", "pcm_f64le"),
        ("ipod", "alac"),
        ("mp3", "libmp3lame", 44_100),
        ("ipod", "aac"),
        ("adts", "aac"),
        ("webm", "libopus"),
        ("ogg", "libopus"),
        ("flac", "flac"),
        ("aiff", "pcm_s16be"),
        ("caf", "pcm_s24le"),
        ("caf", "alac"),
        ("au", "pcm_mulaw", 8000, "mono"),
        ("w64", "pcm_s16le"),
        ("wv", "wavpack"),
    ],
    ids=lambda form: f"{form[0]} {form[1]}",
)
def test_any_form_gives_the_same_sound_ending_in_silence(form):
    samples, expected = decoded(encoded(*form), verbatim=False), true_samples(2)
    assert len(samples) / 24_000 == pytest.approx(2.3, abs=0.05)
    assert not samples[-7000:].any()
    assert distance(samples, expected) < 0.1


def distance(samples, expected):
    """How far their spectra differ, as a share of the expected one."""
    spectra = [np.abs(np.fft.rfft(each, 60_000)) for each in (samples, expected)]
    return np.linalg.norm(spectra[0] - spectra[1]) / np.linalg.norm(spectra[1])


def test_wma_keeps_its_length_and_pitch():
    samples = decoded(encoded("asf", "wmav2", 44_100), verbatim=True)
    assert len(samples) / 24_000 == pytest.approx(2, abs=0.1)
    peaks = [np.abs(np.fft.rfft(each, 60_000)).argmax() for each in (samples, true_samples(2))]
    assert peaks[0] == pytest.approx(peaks[1], rel=0.05)


def test_amr_is_read():
    """PyAV has no encoder for it. Any 31 bytes after this header are 20 ms of some sound, at 12.2 kbit/s."""
    frames = [b"\x3c" + np.random.default_rng(seed).bytes(31) for seed in range(100)]
    assert len(decoded(b"#!AMR\n" + b"".join(frames), verbatim=True)) == 2 * 24_000


@pytest.mark.parametrize("form", [("wav", "pcm_s16le"), ("ipod", "aac"), ("mp3", "libmp3lame")], ids=str)
@pytest.mark.parametrize(
    ("scale", "hiss"), [((1, -1), 0), ((-1, 1), 0.002), ((1, -0.95), 0), ((0, 1), 0.002)], ids=lambda value: str(value)
)
def test_channels_out_of_phase_or_unused_give_the_same_speech(form, scale, hiss):
    assert distance(decoded(encoded(*form, scale=scale, hiss=hiss), verbatim=True), true_samples(2)) < 0.1


@pytest.mark.parametrize("form", [("wav", "pcm_s16le", 48_000, "5.1"), ("flac", "flac", 48_000, "7.1")], ids=str)
def test_speech_in_the_centre_channel_alone_keeps_its_level(form):
    centre = np.arange(6 if form[3] == "5.1" else 8) == 2
    assert distance(decoded(encoded(*form, scale=centre), verbatim=True), true_samples(2)) < 0.01


PCM = np.int16(true_samples(5) * 32767).tobytes()
WAV = wav_header(24_000, len(PCM)) + PCM
NOISE = np.random.default_rng(0).bytes(30_000)


def chunk(name, content):
    return name + struct.pack("<I", len(content)) + content


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(wav_header(24_000, 72_000) + PCM, id="only the first piece is counted"),
        pytest.param(wav_header(24_000, 0) + PCM, id="nothing is counted"),
        pytest.param(WAV[:12] + chunk(b"JUNK", bytes(28)) + wav_header(24_000, 4096)[12:] + PCM, id="after junk"),
        pytest.param(
            b"".join(wav_header(24_000, 4800) + PCM[at : at + 4800] for at in range(0, len(PCM), 4800)),
            id="a header for each piece",
        ),
        pytest.param(WAV + WAV[:20], id="cut in the next header"),
        pytest.param(WAV + chunk(b"LIST", NOISE)[:-100], id="tags that were cut short"),
        pytest.param(WAV + chunk(b"_PMX", NOISE), id="an editor's chunk"),
        pytest.param(WAV + b"ID3" + NOISE, id="a cover picture"),
        pytest.param(WAV + bytes(2_000_000), id="padding"),
    ],
)
def test_a_wav_gives_all_its_samples_and_no_more(data):
    np.testing.assert_allclose(decoded(data, verbatim=True), true_samples(5), atol=1e-4)


@pytest.mark.parametrize(
    ("counted", "tail"),
    [(0, b""), (72_000, b""), (len(PCM), b"ANNO" + struct.pack(">I", len(NOISE)) + NOISE)],
    ids=["none", "a piece", "all"],
)
def test_so_does_an_aiff(counted, tail):
    head, _, rest = encoded("aiff", "pcm_s16be", 24_000, "mono", seconds=5).partition(b"SSND")
    data = head + b"SSND" + struct.pack(">I", 8 + counted) + rest[4:] + tail
    np.testing.assert_allclose(decoded(data, verbatim=True), true_samples(5), atol=1e-4)


def test_decoding_leaves_no_threads_behind():
    data = clip(20)
    gc.disable()
    try:
        before = len(list(Path("/proc/self/task").glob("*")))
        decoded(data, verbatim=False)
        assert len(list(Path("/proc/self/task").glob("*"))) <= before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (clip(0.2), "too short: 0.20 s"),
        (encoded("ogg", "libopus", 8000, "mono", seconds=90), "too long"),
        (encoded("wav", "pcm_s16le", scale=0), "is silent"),
        (encoded("wav", "pcm_f32le", scale=np.nan), "damaged"),
        (np.random.default_rng(0).bytes(50_000), "not audio"),
        (b"", "not audio"),
        (CLIP[:44], "no samples|not audio"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_clip_is_told_what_is_wrong(data, message):
    with pytest.raises(TurnError, match=message):
        decoded(data, verbatim=False)


def test_the_limits_themselves_pass_and_verbatim_changes_nothing():
    assert [len(decoded(clip(seconds), verbatim=False)) for seconds in (1, 30)] == [31_200, 727_200]
    np.testing.assert_allclose(decoded(clip(0.2), verbatim=True), true_samples(0.2), atol=1e-4)


def test_a_playlist_reaches_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "decoy.wav").write_bytes(CLIP)
    with web_server({"/a.wav": CLIP}) as (url, asked):
        hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}/a.wav\n#EXT-X-ENDLIST\n"
        for playlist in ("ffconcat version 1.0\nfile decoy.wav\n", hls):
            with pytest.raises(TurnError, match="not audio"):
                decoded(playlist.encode(), verbatim=False)
    assert asked == []


def test_which_addresses_are_public():
    """A pure check: nothing is looked up or connected to."""
    closed = """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255
        :: ::1 fe80::1 fc00::1 ff02::1 fec0::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1"""
    assert [address for address in closed.split() if is_public(address)] == []
    assert all(map(is_public, ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34"]))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1", "2130706433"])
async def test_by_default_a_url_cannot_reach_loopback(host):
    with web_server({"/a.wav": CLIP}) as (url, asked), pytest.raises(TurnError, match="not at a public address"):
        await Sources().read(url.replace("127.0.0.1", host) + "/a.wav")
    assert asked == []


async def test_an_allowed_host_and_its_redirects():
    with web_server({"/secret": CLIP}) as (other, asked_of_other):
        pages = {"/a.wav": CLIP, "/moved": "/a.wav", "/loop": "/loop", "/file": "file:///nothing"}
        pages |= {"/away": other.replace("127.0.0.1", "localhost") + "/secret", "/huge": bytes(MAX_CLIP_BYTES + 1)}
        with web_server(pages) as (url, _):
            assert await LOOPBACK.read(f"{url}/moved") == CLIP
            failures = {"loop": "too often", "file": "not an http", "away": "not among", "huge": "MiB", "none": "404"}
            for path, message in failures.items():
                with pytest.raises(TurnError, match=message):
                    await LOOPBACK.read(f"{url}/{path}")
    assert asked_of_other == []


async def test_each_redirect_is_checked_for_its_address(monkeypatch):
    verdicts = iter([True, False])  # the first hop passes for public
    monkeypatch.setattr("talkwire.voices.sources.is_public", lambda address: next(verdicts))
    with web_server({"/moved": "/a.wav", "/a.wav": CLIP}) as (url, asked), pytest.raises(TurnError, match="public"):
        await Sources().read(f"{url}/moved")
    assert asked == ["/moved"]


async def test_files_need_leave_and_stay_inside_their_folder(tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    (allowed / "my clip.wav").write_bytes(CLIP)
    (tmp_path / "decoy.wav").write_bytes(CLIP)
    (allowed / "link.wav").symlink_to(tmp_path / "decoy.wav")
    assert await Sources(allowed).read((allowed / "my clip.wav").as_uri()) == CLIP
    with pytest.raises(TurnError, match="needs the server's --allowed-local-media-path"):
        await Sources().read((allowed / "my clip.wav").as_uri())
    for name, message in [("../decoy.wav", "outside"), ("link.wav", "outside"), ("", "no file"), ("a%00", "read")]:
        with pytest.raises(TurnError, match=message):
            await Sources(allowed).read(f"{allowed.as_uri()}/{name}")


async def test_data_uris_and_what_is_no_uri():
    assert await Sources().read(data_uri(CLIP)) == await Sources().read(data_uri(CLIP).rstrip("=")) == CLIP
    for source, message in [("clip.wav", "must be an"), ("data:audio/wav,abc", "base64"), ("http://", "not an http")]:
        with pytest.raises(TurnError, match=message):
            await Sources().read(source)


MP3 = encoded("mp3", "libmp3lame", 44_100)


@pytest.mark.parametrize(
    ("data", "seconds"),
    [
        (MP3 + bytes(2000), 2),
        (MP3 + encoded("mp3", "libmp3lame", 22_050, "mono"), 4),
        (encoded("flac", "flac")[:-500], 1.9),
        (encoded("wav", "pcm_s16le")[:-2], 2),
    ],
    ids=["padded", "joined", "cut short", "half a sample"],
)
def test_a_clip_that_a_player_would_play_is_read(data, seconds):
    assert len(decoded(data, verbatim=True)) / 24_000 == pytest.approx(seconds, abs=0.15)


@pytest.mark.parametrize("size", [24_575, 24_576, 24_577, 500_000])
@pytest.mark.parametrize(
    "encode",
    [
        base64.b64encode,
        base64.urlsafe_b64encode,
        base64.encodebytes,
        lambda data: quote(base64.encodebytes(data), "").encode(),
    ],
)
async def test_a_data_uri_is_decoded_in_stretches_however_it_is_spelt(encode, size, monkeypatch):
    data, sizes, decode = np.random.default_rng(0).bytes(size), [], base64.b64decode
    monkeypatch.setattr(
        base64, "b64decode", lambda text, *more, **named: sizes.append(len(text)) or decode(text, *more, **named)
    )
    assert await Sources().read("data:audio/webm;codecs=opus;base64," + encode(data).decode()) == data
    assert max(sizes) < 40_000


async def test_base64_that_was_joined_after_its_padding_is_not_cut_short():
    with pytest.raises(TurnError, match="does not hold base64"):
        await Sources().read(data_uri(CLIP[:1000]) + base64.b64encode(CLIP[1000:]).decode())
