"""With default settings, each model at full size fits the cards that people have."""

import pytest

from cases import OUTSIDE, needs_outside_data
from simulated_card import MIB, SimulatedCard

pytestmark = needs_outside_data

# Both are from an H100. The second is the graphs and kernels themselves, which torch does not count.
CONTEXT_BYTES, UNCOUNTED_BYTES = 810 * MIB, 450 * MIB
QWEN = "qwen3-tts/configs/Qwen3-TTS-12Hz-"


def card_of(gibibytes):
    return SimulatedCard(gibibytes * 2**30 - CONTEXT_BYTES)


def cases(folder, usual_size, *other_sizes):
    return [(folder, usual_size), *(pytest.param(folder, size, marks=pytest.mark.slow) for size in other_sizes)]


@pytest.mark.parametrize(
    ("folder", "gibibytes"),
    [
        *cases(f"{QWEN}1.7B-CustomVoice", 24, 8, 12, 16, 40),
        *cases(f"{QWEN}1.7B-Base", 16, 8, 12, 24, 40),
        *cases(f"{QWEN}0.6B-CustomVoice", 8, 12),
        *cases("qwen3-omni", 16, 10, 12, 24),
        *cases("fish-speech", 24, 14, 16, 40),
        *cases("voxcpm2", 12, 9, 16),
    ],
)
def test_a_model_fits_and_code2wav_keeps_up_with_its_talker(folder, gibibytes, monkeypatch):
    card = card_of(gibibytes)
    stages = card.load(OUTSIDE / folder, monkeypatch)
    assert card.bytes_left() >= UNCOUNTED_BYTES
    assert stages.code2wav.max_frames >= stages.talker.max_batch


@pytest.mark.slow
def test_a_large_card_gets_all_that_the_deploy_file_asks_for(monkeypatch):
    stages = card_of(80).load(OUTSIDE / f"{QWEN}1.7B-Base", monkeypatch)
    assert (stages.max_turns, stages.talker.pages, stages.code2wav.max_frames) == (1024, 16_384, 640)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "context"),
    [(f"{QWEN}1.7B-Base", 4096), (f"{QWEN}1.7B-Base", 32_768), ("fish-speech", 4096), ("voxcpm2", 4096)],
)
def test_a_model_starts_in_the_least_memory_that_it_asks_for(name, context, monkeypatch):
    folder, rounding = OUTSIDE / name, 100 * MIB  # the allocator's
    with monkeypatch.context() as first_load:
        (roomy := card_of(16)).load(folder, first_load, max_model_len=context)
    assert SimulatedCard(roomy.least_bytes + rounding).load(folder, monkeypatch, max_model_len=context).max_turns >= 1


@pytest.mark.slow
def test_a_large_clip_cache_is_lowered_before_it_takes_the_room_for_turns(monkeypatch):
    card = card_of(12)
    stages = card.load(OUTSIDE / f"{QWEN}1.7B-Base", monkeypatch, max_cached_voices=1000)
    assert stages.max_turns >= 80 and 128 <= stages.max_cached_clips < 1000
    assert card.bytes_left() >= UNCOUNTED_BYTES


def test_the_simulation_agrees_with_what_torch_reported_on_a_gpu(monkeypatch):
    card = card_of(24)
    stages = card.load(OUTSIDE / "voxcpm2", monkeypatch)
    assert stages.code2wav.max_frames == 128
    assert card.graph_bytes / 2**30 == pytest.approx(2.93, rel=0.03)
