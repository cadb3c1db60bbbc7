"""Admission where engines take turns on one device, and where an engine's voices differ in cost."""

from fakes import fake
from servers import serving, socket_to, spec_of
from talkwire.service.admission import Admission
from talkwire_engine.messages import Load


def report(admission, factor, segments=0):
    admission.receive_event(Load(segments, max_batch=384, real_time_factor=factor, sent_at=0, on_gpu=True), 0)


def test_an_engine_takes_no_more_once_it_has_slowed_its_neighbours_listeners():
    busy, other = Admission(1024), Admission(1024)
    busy.neighbours, other.neighbours = [other], [busy]
    other.count(20, 0)
    report(other, 0.1, segments=20)
    report(busy, 1.5)
    assert other.has_room(1, 0), "a slow neighbour with no listener"
    busy.count(300, 0)
    report(busy, 0.39, segments=300)
    assert other.has_room(1, 0) and busy.has_room(1, 0)
    report(busy, 0.42, segments=300)
    assert other.has_room(1, 0) and not busy.has_room(1, 0), "a flood on one model does not shut the other out"
    report(busy, 0.5, segments=300)
    assert not other.has_room(1, 0)
    report(busy, 0.95, segments=3)
    assert not other.has_room(1, 0)


async def test_only_engines_on_one_device_are_neighbours():
    specs = [spec_of(fake(), name, device=device) for name, device in [("a", "auto"), ("b", "cuda:1"), ("c", "cuda:0")]]
    async with serving(specs) as server:
        a, b, c = (engine.admission for engine in server.service.engines)
        assert (a.neighbours, b.neighbours, c.neighbours) == ([c], [], [a])


async def test_a_light_voice_counts_as_part_of_a_heavy_one(monkeypatch):
    light, heavy, asked = fake(), fake(relative_cost=4), []
    light.together_with = lambda other: light
    async with serving([spec_of(light, "light"), spec_of(heavy, "heavy")]) as server, socket_to(server.url) as socket:
        monkeypatch.setattr(server.service.model.admission, "admit", lambda speed, now: asked.append(speed))
        for model in ("light", "heavy"):
            await socket.send("start", model, input="Hi.", model=model, speed=2)
        await socket.until_ended("light", "heavy")
    assert asked == [0.5, 2]
