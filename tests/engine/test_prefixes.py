"""Segments that begin alike share KV pages, and each still reads only what its own rows would have written."""

import random
from dataclasses import dataclass, field

import pytest

import fakes
from talkwire_engine.interface import NAN_OUTPUT, NO_FRAME_YET, Prefix, StepOutput
from talkwire_engine.messages import Cancel, Failed, Finished, Open

OWN_ROWS = 5  # of a prompt, after its voice


@dataclass
class Talker(fakes.Talker):
    """A turn's prompt is the length of its voice. A cell holds the name of the row that wrote it."""

    cells: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)  # the positions of each step

    def prefix(self, segment):
        return Prefix(segment.request.prompt, segment.request.prompt)

    def context(self, segment):
        return segment.request.prompt + OWN_ROWS + len(segment.frames)

    def step(self, steps):
        for segment, count in steps:
            self.rows.append(positions := range(segment.filled, segment.filled + count))
            self.cells |= dict(self._row(segment, position) for position in positions)
        return lambda: [self._output(segment, segment.filled + count) for segment, count in steps]

    def _row(self, segment, position):
        request = segment.request
        name = (request.prompt, position, None if position < request.prompt else request.turn)
        return (segment.pages[position // 16], position % 16), name

    def _output(self, segment, filled):
        if filled < self.context(segment):
            return NO_FRAME_YET
        is_sound = all(self._row(segment, position) in self.cells.items() for position in range(filled))
        return StepOutput([fakes.LEVEL]) if is_sound else NAN_OUTPUT


class Engine:
    def __init__(self, overlap=True, **talker):
        self.talker, self.endings, self.turns = Talker(**talker), {}, 0
        self.rig = fakes.fake_rig(fakes.Fake(self.talker, fakes.Code2Wav(), overlap))
        self.pages = self.rig.scheduler.pages
        self.rig._hear = self._hear

    def _hear(self):
        for event in self.rig.scheduler.take_events().get(0, []):
            if isinstance(event, Finished | Failed):
                self.endings[event.turn] = event.ending if isinstance(event, Finished) else event.error.code

    def open(self, voice, frames=1, **fields):
        self.turns += 1
        self.rig.scheduler.apply(Open(self.turns, voice, 0, [], True, 999, max_frames=frames, **fields))

    def speak(self, voice):
        self.talker.rows.clear()
        self.open(voice)
        self.rig.run()
        return self.talker.rows


def test_a_later_turn_skips_a_prefixs_whole_pages_and_takes_the_same_step_after_them():
    engine = Engine()
    assert engine.speak(40) == [range(32), range(32, 45)]
    assert engine.speak(40) == [range(32, 45)]
    assert engine.speak(15) == engine.speak(15) == [range(20)]
    assert set(engine.endings.values()) == {"limit"}


def test_a_spoilt_prefix_is_made_again():
    engine = Engine()
    engine.speak(40)
    engine.talker.cells.clear()
    for _ in range(2):
        engine.speak(40)
    assert list(engine.endings.values()) == ["limit", "engine_error", "limit"]


def test_idle_prefixes_keep_a_tenth_of_the_pages_and_give_even_that_to_a_turn():
    engine = Engine(pages=50, max_prompt_positions=999)
    for voice in (32, 33, 32, 34):
        engine.speak(voice)
    assert len(engine.pages.free) == 46
    assert [len(engine.speak(voice)) for voice in (32, 34, 33)] == [1, 1, 2]
    engine.speak(50 * 16 - OWN_ROWS)
    assert set(engine.endings.values()) == {"limit"}


@pytest.mark.parametrize("seed", range(20))
def test_random_traffic_reads_the_right_cells_and_loses_no_page(seed):
    chance = random.Random(seed)
    pages = chance.choice([12, 40, 400])
    engine = Engine(chance.random() < 0.5, pages=pages, max_prompt_positions=chance.choice([7, 64]))
    for _ in range(150):
        for _ in range(chance.choice([0, 0, 1, 3])):
            engine.open(chance.choice([3, 16, 31, 32, 50]), chance.randint(1, 20), has_listener=chance.random() < 0.9)
        if chance.random() < 0.3:
            engine.rig.scheduler.apply(Cancel(engine.turns - chance.randrange(4)))
        engine.rig.run(chance.choice([0.005, 0.02]))
    engine.rig.run()
    assert {"limit"} <= set(engine.endings.values()) <= {"limit", "overloaded"}
    assert engine.pages.spare == pages
    assert 0.9 * pages <= len(set(engine.pages.free)) == len(engine.pages.free)


def test_the_wait_for_prompts_leaves_out_the_rows_of_a_kept_prefix():
    def steps_to_wait(voice):
        engine = Engine(max_prompt_positions=5)
        engine.speak(48)
        for _ in range(4):
            engine.open(voice)
        engine.rig.scheduler.steps(engine.rig.now)
        return engine.rig.scheduler.load(engine.rig.now).prompt_wait / engine.rig.round_seconds

    assert steps_to_wait(48) == pytest.approx(3)
    assert steps_to_wait(50) == pytest.approx(33)
