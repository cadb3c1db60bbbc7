"""Formats, sample rates and speed, read back by a strict decoder."""

import asyncio
import io
import subprocess
import sys

import av
import numpy as np
import pytest

import talkwire
from talkwire.audio.output import FORMATS, Output
from talkwire.bench.lengths import meter_for

RATE, PITCH, SECONDS = 24_000, 440, 2
CONTAINERS = {"pcm": "s16le", "f32": "f32le", "opus": "ogg"}
PADDING_SAMPLES = {"mp3": 1105 + 1152, "aac": 2048}  # the codec's own delay, and its last frame


def tone(seconds=SECONDS, rate=RATE):
    return (8000 * np.sin(2 * np.pi * PITCH * np.arange(round(seconds * rate)) / rate)).astype("<i2").tobytes()


def convert(output, pcm, chunk_bytes=3840):
    parts = [output.convert(pcm[start : start + chunk_bytes], False) for start in range(0, len(pcm), chunk_bytes)]
    return b"".join([*parts, output.convert(b"", True)])


def decode(data, name, rate):
    """Samples and their rate. Any fault in the stream raises."""
    headerless = {"sample_rate": str(rate), "ch_layout": "mono"} if name in ("pcm", "f32", "mulaw", "alaw") else {}
    with av.open(io.BytesIO(data), format=CONTAINERS.get(name, name), options=headerless) as container:
        stream = container.streams.audio[0]
        stream.codec_context.options = {"err_detect": "crccheck+bitstream+buffer+explode"}
        frames = [frame.to_ndarray().ravel() for frame in container.decode(stream)]
        assert stream.channels == 1
        return np.concatenate([np.empty(0), *frames]), stream.sample_rate


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("rate", [8000, 16_000, 22_050, 24_000, 44_100, 48_000])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_has_the_right_pitch_and_length(name, rate, whole):
    if rate not in (FORMATS[name].sample_rates or [rate]):
        pytest.skip("the codec has no such rate")
    output = Output(22_050, rate, name, 1, whole)
    samples, decoded_rate = decode(convert(output, tone(rate=22_050)), name, rate)
    padding = 0 if whole and name == "mp3" else PADDING_SAMPLES.get(name, 0)
    assert decoded_rate == (48_000 if name == "opus" else rate)
    assert 0 <= len(samples) - SECONDS * decoded_rate <= padding
    assert pitch(samples, decoded_rate) == pytest.approx(PITCH, abs=1)
    assert output.seconds == SECONDS


@pytest.mark.parametrize("name", ["wav", "flac", "mp3", "opus"])
def test_a_whole_file_states_its_length(name):
    with av.open(io.BytesIO(convert(Output(RATE, RATE, name, 1, True), tone()))) as container:
        assert container.duration / av.time_base == pytest.approx(SECONDS, abs=0.08)


@pytest.mark.parametrize("name", FORMATS)
def test_a_stream_gives_audio_within_100_ms_of_input(name):
    output, pcm = Output(RATE, RATE, name, 1, False), tone(0.1)
    sent = b"".join(output.convert(pcm[start : start + 480], False) for start in range(0, len(pcm), 480))
    assert len(decode(sent, name, RATE)[0]) > 0


@pytest.mark.parametrize("speed", [0.25, 0.4, 0.5, 0.9, 1.25, 2, 3, 4])
def test_speed_is_true_and_keeps_the_pitch(speed):
    output = Output(RATE, RATE, "pcm", speed, False)
    samples = np.frombuffer(convert(output, tone()), "<i2")
    assert len(samples) == round(SECONDS * RATE / speed)
    assert pitch(samples, RATE) == pytest.approx(PITCH, abs=3)
    assert np.abs(samples[-round(0.07 * RATE / speed) :]).max() > 4000  # the end is there


@pytest.mark.parametrize("speed", [0.25, 0.5, 1, 1.5, 4])
@pytest.mark.parametrize(("model_rate", "rate"), [(22_050, RATE), (RATE, RATE), (RATE, 8000), (RATE, 48_000)])
def test_the_stages_keep_back_no_more_than_they_declare(model_rate, rate, speed):
    output, pcm = Output(model_rate, rate, "pcm", speed, False), tone(rate=model_rate)
    for start in range(0, len(pcm), 500):
        assert start / 2 / model_rate - output.seconds * speed <= output.held_seconds + 1e-9
        output.convert(pcm[start : start + 500], False)


@pytest.mark.parametrize(
    ("name", "speed"), [("pcm", 1), ("pcm", 1.3), ("flac", 1), ("mulaw", 0.7), ("mp3", 1), ("opus", 1.1), ("f32", 3)]
)
def test_chunk_sizes_leave_no_trace(name, speed):
    small, large, whole = (
        convert(Output(RATE, 16_000, name, speed, False), tone(), size) for size in (202, 40_000, 10**6)
    )
    assert small == large == whole


def test_volume_scales_and_never_clips():
    quiet, loud = (np.frombuffer(convert(Output(RATE, RATE, "pcm", 1, False, v), tone()), "<i2") for v in (0.5, 4))
    np.testing.assert_allclose(quiet, np.frombuffer(tone(), "<i2") / 2, atol=1)
    ramp = np.arange(-32768, 32768, dtype="<i2").tobytes()
    assert (np.diff(np.frombuffer(convert(Output(RATE, RATE, "pcm", 1, False, 4), ramp), "<i2")) >= 0).all()
    assert 30_000 < loud.max() < 32_000


@pytest.mark.parametrize("name", ["mulaw", "alaw"])
def test_g711_decodes_to_within_half_a_step_of_every_sample(name):
    ramp = np.arange(-32768, 32768, dtype="<i2")
    decoded, _ = decode(Output(8000, 8000, name, 1, False).convert(ramp.tobytes(), True), name, 8000)
    half_step = np.maximum((np.abs(ramp.astype(float)) + 132) / 32, 8) + 4
    assert (np.abs(decoded - ramp) <= half_step).all() and len(np.unique(decoded)) >= 255


@pytest.mark.parametrize(("model_rate", "rate"), [(RATE, 8000), (RATE, 16_000), (48_000, RATE), (22_050, RATE)])
def test_resampling_keeps_speech_and_lets_no_alias_through(model_rate, rate):
    def level(hertz):
        """Of the tone itself if the new rate can hold it, and of all that comes out if not, in decibels."""
        pcm = (30_000 * np.sin(2 * np.pi * hertz * np.arange(model_rate) / model_rate)).astype("<i2").tobytes()
        samples = np.frombuffer(convert(Output(model_rate, rate, "pcm", 1, False), pcm), "<i2")[500:-500]
        return 20 * np.log10(samples.std() * 2**0.5 / 30_000 + 1e-9)

    nyquist = min(model_rate, rate) / 2
    assert abs(level(0.85 * nyquist)) < 0.1  # 3.4 kHz on a telephone line
    assert all(level(hertz) < -70 for hertz in np.arange(1.02 * nyquist, model_rate / 2, 937))
    assert Output(model_rate, rate, "pcm", 1, False).held_seconds < 0.01


@pytest.mark.parametrize("rate", [8000, RATE, 48_000])
@pytest.mark.parametrize("name", ["mp3", "opus"])
def test_a_codec_keeps_back_no_more_than_it_declares_and_the_bench_reads_its_true_length(name, rate):
    output, meter, pcm, sent, seconds = Output(rate, rate, name, 1, False), meter_for(name, rate), tone(1, rate), b"", 0
    for start in range(0, len(pcm), 250):
        assert start / 2 / rate - seconds <= output.held_seconds + 0.007  # a decoder skips 6.5 ms of Opus
        sent += (data := output.convert(pcm[start : start + 250], False))
        seconds += meter(data[:7]) + meter(data[7:])
    samples, decoded_rate = decode(sent, name, rate)
    assert seconds == pytest.approx(len(samples) / decoded_rate)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_stream_that_is_dropped_frees_its_codec_with_no_collection():
    code = """if True:
        import gc, os
        from talkwire.audio.output import Output
        def drop(count):
            for _ in range(count):
                Output(24_000, 24_000, "flac", 1, False).convert(bytes(9600), False)
            return int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
        gc.disable()
        before = drop(5)
        assert drop(50) - before < 50 << 20
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_plain_pcm_needs_no_ffmpeg():
    code = (
        "import sys, talkwire.service.service as s; s.Output(24000, 24000, 'wav', 1, False).convert(bytes(9000), True)"
    )
    subprocess.run([sys.executable, "-c", f"{code}; assert 'av' not in sys.modules"], check=True)


@pytest.mark.parametrize("name", FORMATS)
async def test_every_format_through_the_server(server, name):
    text, settings = "Good morning. Come in.", {"response_format": name, "speed": 2}
    async with talkwire.connect(server.url) as client:
        over_socket = b"".join([chunk.data async for chunk in client.speak(text, **settings)])
        assert [chunk async for chunk in client.speak("?!", **settings)] == []
    responses = await asyncio.gather(*(server.speech(input=text, stream=mode, **settings) for mode in (False, True)))
    assert {response.headers["content-type"] for response in responses} == {FORMATS[name].media_type}
    for data in (over_socket, *(response.content for response in responses)):
        samples, rate = decode(data, name, 8000 if name in ("mulaw", "alaw") else RATE)
        assert 0 <= len(samples) - round(len(text) * 0.04 * rate) <= PADDING_SAMPLES.get(name, 0)
    assert (await server.speech(input="?!", **settings)).status_code == 200


async def test_a_rate_that_the_codec_lacks_is_refused(server):
    response = await server.speech(input="Hi", response_format="opus", sample_rate=22_050)
    assert "opus takes only 8000" in response.json()["error"]["message"]


@pytest.mark.parametrize(("name", "magic"), [("wav", b"RIFF"), ("flac", b"fLaC"), ("opus", b"OggS")])
def test_a_part_with_no_audio_leaves_the_next_one_whole(name, magic):
    output = Output(24_000, 24_000, name, 1.0, False, 1.0)
    output.convert(b"", last=True)
    output.restart()
    assert output.convert(bytes(4800), last=True).startswith(magic)
