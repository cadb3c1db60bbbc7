"""Which of several models speaks a request, on every dialect."""

import json
import logging
from contextlib import AsyncExitStack
from urllib.parse import quote

import pytest
import pytest_asyncio
from hypothesis import given
from hypothesis import strategies as st
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

import ways
from fakes import fake
from servers import data_uri, serving, socket_to, spec_of
from talkwire.service.voice_list import all_voices
from talkwire.settings import Settings
from talkwire_engine.errors import TurnError
from tiny_qwen import clip
from wyoming_port import with_wyoming

pytestmark = pytest.mark.asyncio(loop_scope="module")

AMY, CORI, LOW, KARL = "piper:en_US-amy-medium", "piper:en_GB-cori-high", "piper:en_GB-cori-low", "piper:de_DE-karl-low"
CUSTOM, BASE, DESIGN = "Org/Custom", "Org/Base", "Org/Design"


def piper_like(name, language):
    full_name = name.removeprefix("piper:")
    locale, voice, _ = full_name.split("-")
    about = {"voices": [voice], "languages": [language], "default_voice_names": (full_name,), "locale": locale}
    return spec_of(fake(instructions=False, **about), name)


def lineup():
    return [
        piper_like(AMY, "english"),
        piper_like(CORI, "english"),
        piper_like(LOW, "english"),
        piper_like(KARL, "german"),
        spec_of(fake(clones=True, voices=[], task_type="Base", needs_clip=True), BASE),
        spec_of(fake(voices=["ryan", "karl"]), CUSTOM, "custom-too"),
        spec_of(fake(voices=[], task_type="VoiceDesign"), DESIGN),
    ]


async def store(server, name, **fields):
    form = {"data": {"name": name, "consent": "yes", **fields}, "files": {"audio_sample": clip(1)}}
    return await server.http.post("/v1/audio/voices", **form)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def many():
    async with serving(lineup()) as server, with_wyoming(server):
        (await store(server, "Ann")).raise_for_status()
        yield server


async def speaker(server, speaking):
    """The name of the model whose metrics counted the turn."""

    def turns():
        value = server.service.metrics.registry.get_sample_value
        names = server.service.models.names
        return {name: value("talkwire_turns_total", {"model": name, "outcome": "complete"}) for name in names}

    await server.until_idle()
    before = turns()
    assert await ways.all_of(speaking)
    await server.until_idle()
    [name] = [name for name, count in turns().items() if count != before[name]]
    return name


@pytest.mark.parametrize(
    ("settings", "model"),
    [
        ({}, AMY),
        ({"model": CORI}, CORI),
        ({"model": "en_GB-cori-low"}, LOW),
        ({"model": "custom-too"}, CUSTOM),
        ({"model": "custom", "language": "en", "voice": "karl"}, CUSTOM),
        ({"voice": "Ryan"}, CUSTOM),
        ({"voice": "en_GB-cori-low"}, LOW),
        ({"voice": "Custom:karl"}, CUSTOM),
        ({"voice": "karl", "language": "de"}, KARL),
        ({"voice": "karl", "language": "fr"}, CUSTOM),
        ({"voice": "ann"}, BASE),
        ({"voice": "amy", "ref_audio": data_uri(clip(1))}, BASE),
        ({"voice": "Design:default"}, DESIGN),
        ({"language": "German"}, KARL),
        ({"language": "en-GB"}, CORI),
        ({"language": "en-AU"}, AMY),
        ({"language": "fr"}, CUSTOM),  # Base comes first, but has no voice of its own
        ({"task_type": "VoiceDesign"}, DESIGN),
        ({"task_type": "CustomVoice", "language": "zh"}, CUSTOM),
        ({"model": "tts-1", "voice": "alloy"}, AMY),
        ({"model": "tts-1", "voice": "alloy", "language": "de"}, KARL),
        ({"model": "tts-1", "voice": "ryan"}, CUSTOM),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else value,
)
async def test_a_request_chooses_its_model(many, settings, model):
    assert await speaker(many, ways.native(many.url, "Hi.", **settings)) == model


@pytest.mark.parametrize(
    ("settings", "status", "choices"),
    [
        ({"model": "other"}, 404, [AMY, DESIGN]),
        ({"voice": "nobody"}, 400, ["amy", "en_GB-cori-low", "Custom:karl", "stored"]),
        ({"voice": "cori"}, 400, ["en_GB-cori-high, en_GB-cori-low"]),
        ({"voice": "karl"}, 400, ["de_DE-karl-low, Custom:karl"]),
        ({"model": AMY, "voice": "ryan"}, 400, [CUSTOM]),
        ({"voice": "amy", "language": "de"}, 400, ["english"]),
        ({"language": "ja"}, 400, ["chinese, english, french, german"]),
        ({"voice": "cori", "task_type": "Base"}, 400, ["CustomVoice"]),
        ({"task_type": "Base"}, 400, ["ref_audio"]),
    ],
)
async def test_an_unknown_or_ambiguous_name_is_refused_with_the_choices(many, settings, status, choices):
    response = await many.speech(input="Hi.", **settings)
    message = response.json()["error"]["message"]
    assert response.status_code == status and all(choice in message for choice in choices), message


async def elevenlabs(server, voice="21m00Tcm4TlvDq8ikWAM", model="eleven_flash_v2_5", language=None):
    body = {"text": "Hi.", "model_id": model, "language_code": language}
    response = await server.http.post(f"/v1/text-to-speech/{quote(voice)}?output_format=pcm_24000", json=body)
    yield response.raise_for_status().content


async def elevenlabs_socket(server, voice="None", model="eleven_flash_v2_5", language="en"):
    path = f"/v1/text-to-speech/{quote(voice)}/stream-input?model_id={model}&language_code={language}"
    async with ways.socket_at(server.url, f"{path}&output_format=pcm_24000") as socket:
        for text in (" ", "Hi. ", ""):
            await socket.send(json.dumps({"text": text}))
        async for data in ways._elevenlabs_audio(socket):
            yield data


async def realtime(server, voice="alloy", model="gpt-realtime", language="auto"):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi."}]}
    async with ways.socket_at(server.url, f"/v1/realtime?model={model}&language={language}") as socket:
        await socket.send(json.dumps({"type": "session.update", "session": {"audio": {"output": {"voice": voice}}}}))
        await socket.send(json.dumps({"type": "response.create", "response": {"input": [item]}}))
        while (event := json.loads(await socket.recv()))["type"] != "response.done":
            yield event.get("delta", "").encode()


async def open_webui(server, voice="alloy", model=None, language=None):
    offered = (await server.http.get("/open-webui/v1/audio/models")).json()["models"]
    body = {"input": "Hi.", "voice": voice, "model": model or offered[0]["id"], "language": language}
    yield (await server.http.post("/open-webui/v1/audio/speech", json=body)).raise_for_status().content


def as_cartesia(way):
    return lambda server, model="sonic-3", language="en", voice=None: way(
        server.url, "Hi.", model_id=model, language=language, voice=voice and {"mode": "id", "id": voice}
    )


def as_ours(way):
    return lambda server, **settings: way(server.url, "Hi.", **settings)


def wyoming(server, voice=None, language=None, model=None):
    name = f"{model.removeprefix('Org/')}:default" if model else voice  # it has no field for a model
    return ways.wyoming(server.url, "Hi.", name=name, language=language)


DIALECTS = {way.__name__: as_ours(way) for way in (ways.native, ways.whole, ways.events, ways.batch, ways.omni)}
DIALECTS |= {way.__name__: as_cartesia(way) for way in (ways.cartesia, ways.cartesia_bytes, ways.cartesia_events)}
DIALECTS |= {way.__name__: way for way in (elevenlabs, elevenlabs_socket, realtime, open_webui, wyoming)}


@pytest.mark.parametrize("speak", DIALECTS.values(), ids=DIALECTS)
async def test_every_dialect_chooses_in_the_same_way(many, speak):
    cases = [({}, AMY), ({"model": CUSTOM}, CUSTOM), ({"voice": "Ann"}, BASE), ({"language": "de"}, KARL)]
    cases.append(({"voice": "de_DE-karl-low"}, KARL))  # though some of these clients say "en"
    for settings, model in cases:
        assert await speaker(many, speak(many, **settings)) == model, settings


async def test_a_slip_in_a_models_name_is_refused_on_other_vendors_dialects_too(many):
    model_id = "piper:en_US-any-medium"
    raw = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24_000}
    bodies = {"/tts/bytes": {"transcript": "Hi.", "output_format": raw}, "/v1/text-to-speech/amy": {"text": "Hi."}}
    for path, body in bodies.items():
        response = await many.http.post(path, json=body | {"model_id": model_id})
        assert response.status_code == 404 and CUSTOM in response.text
    async with ways.socket_at(many.url, "/tts/websocket") as socket:
        await socket.send(json.dumps(bodies["/tts/bytes"] | {"model_id": model_id, "context_id": "a"}))
        assert CUSTOM in await socket.recv()
    async with ways.socket_at(many.url, "/v1/realtime") as socket:
        await socket.recv()
        await socket.send(json.dumps({"type": "session.update", "session": {"model": model_id}}))
        assert CUSTOM in json.loads(await socket.recv())["error"]["message"]
    for path in ("/v1/realtime?model=", "/v1/text-to-speech/amy/stream-input?model_id="):
        with pytest.raises(InvalidStatus) as refusal:
            await connect(many.url.replace("http", "ws") + path + model_id)
        assert CUSTOM in refusal.value.response.body.decode()


async def test_a_voice_is_described_under_any_name_that_speaks(many):
    for name, model in [("en_US-amy-medium", AMY), ("Custom:ryan", CUSTOM), ("Base:ann", BASE)]:
        assert (await many.http.get(f"/voices/{name}")).json()["model"] == model
        assert (await many.http.get(f"/v1/voices/{name}")).json()["verified_languages"][0]["model_id"] == model
    assert (await many.http.get("/voices/cori")).status_code == 404


async def test_a_model_is_passed_over_for_a_later_one_that_can_do_what_is_asked():
    fish_like = fake(
        clones=True, voices=[], task_type="Base", does_every_task=True, clones_sound_alone=False, embedding_size=0
    )
    base = fake(clones=True, voices=[], task_type="Base", needs_clip=True, embedding_size=2)
    specs = [piper_like(AMY, "english"), spec_of(fish_like, "fish"), spec_of(base, BASE)]
    async with serving(specs) as server:
        await store(server, "told", ref_text="Hello.")
        await store(server, "untold")
        await server.http.post("/v1/audio/voices", data={"name": "row", "consent": "yes", "speaker_embedding": "[1,2]"})
        stored = {"told": "fish", "untold": BASE, "row": BASE}
        for settings, model in [
            *(({"voice": name}, model) for name, model in stored.items()),
            ({"voice": "told", "x_vector_only_mode": True}, BASE),
            ({"ref_audio": data_uri(clip(1)), "x_vector_only_mode": True}, BASE),
            ({"task_type": "VoiceDesign", "instructions": "Low"}, "fish"),
            ({"task_type": "CustomVoice"}, AMY),
        ]:
            assert await speaker(server, ways.native(server.url, "Hi.", **settings)) == model, settings
        details = (await server.http.get("/v1/audio/voices")).json()["voice_details"]
        assert stored.items() <= {each["name"]: each["model"] for each in details}.items()


async def test_a_voice_that_calls_itself_default_is_listed_with_its_model():
    async with serving([piper_like(AMY, "english"), spec_of(fake(voices=["default"]), "mine")]) as server:
        voices = (await server.http.get("/voices")).json()["data"]
        assert {each["id"]: each["model"] for each in voices} == {"default": AMY, "amy": AMY, "mine:default": "mine"}


async def test_wyoming_may_name_a_speaker_of_its_voice(many, monkeypatch):
    frontend, asked = many.service.models.get(CUSTOM).frontend, []
    prepare = frontend.prepare
    monkeypatch.setattr(frontend, "prepare", lambda *call: asked.append(call[0].voice) or prepare(*call))
    assert await ways.all_of(ways.wyoming(many.url, "Hi.", name="Custom:default", speaker="karl"))
    assert set(asked) == {"karl"}


async def test_another_vendors_style_reaches_only_a_model_that_takes_it(many):
    for voice, ignored in [("amy", "instructions"), ("ryan", None)]:
        response = await many.speech(input="Hi.", model="tts-1", voice=voice, instructions="Softly")
        assert (response.status_code, response.headers.get("X-Ignored-Fields")) == (200, ignored)


async def test_the_lists_say_which_model_and_languages_each_voice_has(many):
    voices = ["amy", "en_GB-cori-high", "en_GB-cori-low", "de_DE-karl-low", "ryan", "Custom:karl", "Ann"]
    models = (await many.http.get("/v1/models")).json()["data"]
    assert {each["id"]: each["voices"] for each in models} == {
        AMY: ["default", "amy"],
        CORI: ["en_GB-cori-high"],
        LOW: ["en_GB-cori-low"],
        KARL: ["de_DE-karl-low"],
        BASE: ["Ann"],
        CUSTOM: ["ryan", "Custom:karl"],
        "custom-too": ["ryan", "Custom:karl"],
        DESIGN: ["Design:default"],
    }
    async with socket_to(many.url) as socket:
        ready = socket.ready
    assert (ready["model"], ready["voices"], ready["clones"]) == (AMY, ["Design:default", *voices], True)
    assert {"id": KARL, "languages": ["german"], "instructions": False}.items() <= ready["models"][3].items()
    listing = (await many.http.get("/v1/audio/voices")).json()
    assert set(listing["voices"]) == {"default", "Design:default", *voices}
    assert {"name": "de_DE-karl-low", "model": KARL, "languages": ["german"]} in listing["voice_details"]
    cartesia = (await many.http.get("/voices/de_DE-karl-low")).json()
    assert (cartesia["language"], cartesia["model"]) == ("de", KARL)
    eleven = (await many.http.get("/v1/voices/de_DE-karl-low")).json()
    assert eleven["verified_languages"] == [{"language": "de", "model_id": KARL}]
    async with ways.wyoming_at(many.url) as client:
        client.send("describe")
        [program] = (await client.receive())[1]["tts"]
    languages = {voice["name"]: voice["languages"] for voice in program["voices"]}
    assert (languages["de_DE-karl-low"], languages["Custom:karl@fr"]) == (["de"], ["fr"])


async def test_any_listed_name_chooses_its_model_whatever_is_stored(many, monkeypatch):
    models = many.service.models
    ann = models.options.library.get("Ann")
    names = st.sampled_from(["amy", "AMY", "Karl", "en_GB-cori-low", "alloy", "bob", "Base", "a:b", "Custom"])

    @given(st.lists(names, unique_by=str.lower))
    def check(stored):
        folded = {name.lower() for name in stored}
        monkeypatch.setattr(models.options.library, "get", lambda name: ann if name.lower() in folded else None)
        listed = all_voices(models, [ann.model_copy(update={"name": name}) for name in stored])
        assert len({voice.name.lower() for voice in listed}) == len(listed)
        for voice in listed:
            assert models.choose(Settings(voice=voice.name)).model is voice.model, voice.name
        if "amy" in folded:
            with pytest.raises(TurnError, match="en_US-amy-medium, Base:amy"):
                models.choose(Settings(voice="amy"))

    check()


async def test_a_stored_voice_cannot_take_any_models_name_for_a_voice(many):
    assert [(await store(many, name)).status_code for name in ("Ryan", "en_US-amy-medium", "custom:karl")] == [400] * 3


async def test_logs_and_metrics_name_the_model(many, caplog):
    with caplog.at_level(logging.INFO, "talkwire.turns"):
        await many.speech(input="Hi.", voice="ryan")
        await many.speech(input="Hi.", model=KARL, language="fr")
        await many.speech(input="Hi.", voice="nobody")
    lines = [json.loads(record.message) for record in caplog.records]
    expected = [(CUSTOM, "complete"), (KARL, "refused"), (None, "refused")]
    assert [(line["model"], line["outcome"]) for line in lines] == expected
    page = (await many.http.get("/metrics")).text
    assert f'talkwire_refusals_total{{code="invalid_request",model="{KARL}"}}' in page
    assert f'talkwire_healthy{{engine="{BASE}"}} 1.0' in page and page.count("# TYPE talkwire_turns_total") == 1


@pytest.mark.parametrize(
    ("options", "settings", "model"),
    [
        ({"language": "de"}, {}, KARL),
        ({"language": "de"}, {"voice": "amy"}, AMY),
        ({"voice_aliases": {"default": "ryan"}}, {}, CUSTOM),
        ({"voice_aliases": {"default": "ryan"}}, {"language": "de"}, KARL),
        ({"voice_aliases": {"default": "ryan"}}, {"model": AMY}, AMY),
        ({"voice_aliases": {"alloy": "en_GB-cori-low"}}, {"voice": "alloy"}, LOW),
    ],
)
async def test_the_servers_own_defaults_hold_where_they_can(options, settings, model):
    async with serving(lineup(), options=options) as server:
        assert await speaker(server, ways.native(server.url, "Hi.", **settings)) == model


async def test_each_engine_has_its_own_room_and_a_key_has_one_limit():
    specs = [spec_of(fake(), "a", talker={"max_num_seqs": 1}), spec_of(fake(), "b")]
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(serving(specs, options={"max_turns_per_key": 2}))
        socket = await stack.enter_async_context(socket_to(server.url))
        for turn, model in enumerate("aabb"):
            await socket.send("start", str(turn), model=model)
        refusals = [await socket.receive(), await socket.receive()]
    assert [(each["id"], each["code"]) for each in refusals] == [("1", "overloaded"), ("3", "overloaded")]
    assert "this key" in refusals[1]["message"]
