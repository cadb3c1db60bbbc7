"""Seeing what will be said, and the server's default language, through a real server."""

import asyncio

import pytest

from fakes import fake, heard
from servers import serving, talkwire

TEXT = "Thank you for waiting, your **total** is $4.20. It ships on March 3rd.\n\nYour code is 4821."
SEGMENTS = [
    "Thank you for waiting, your total is four dollars and twenty cents.",
    "It ships on March third.",
    "Your code is four eight two one.",
]


async def preview(server, **body):
    return await server.http.post("/v1/audio/speech/preview", json=body)


async def test_the_preview_is_what_the_model_gets(server):
    assert (await preview(server, input=TEXT)).json() == {"segments": SEGMENTS, "language": "english"}
    spoken = heard((await server.speech(input=TEXT, response_format="pcm")).content)
    assert spoken.split() == " ".join(SEGMENTS).split()


@pytest.mark.parametrize(
    ("body", "segments", "language"),
    [
        ({"input": "5 €", "language": "fr"}, ["cinq euros"], "french"),
        ({"input": "5 €"}, ["5 €"], None),
        ({"input": "Merci beaucoup pour votre patience."}, ["Merci beaucoup pour votre patience."], "french"),
        ({"input": "*5* SQL", "clean_text": False, "pronunciations": {"SQL": "sequel"}}, ["*5* sequel"], None),
        ({"input": "<think>Hm.</think>", "model": "tts-1", "voice": "alloy"}, [], None),
    ],
)
async def test_the_preview_obeys_the_settings(server, body, segments, language):
    assert (await preview(server, **body)).json() == {"segments": segments, "language": language}


async def test_the_preview_refuses_what_speech_would(server):
    bodies = [{}, {"input": "Hi", "language": "Klingon"}, {"input": "Hi", "model": "x"}, {"input": "a" * 100_001}]
    assert [(await preview(server, **body)).status_code for body in bodies] == [400, 400, 404, 413]


async def test_a_request_overrides_the_servers_language():
    async with serving(fake(), options={"language": "fr"}) as server:
        replies = [await preview(server, input="5 €", language=language) for language in (None, "en", "auto")]
    assert [reply.json()["segments"] for reply in replies] == [["cinq euros"], ["five euros"], ["5 €"]]


async def test_say_prints_the_preview(server):
    result = await asyncio.to_thread(talkwire, "say", "--dry-run", "--url", server.url, input=TEXT)
    assert (result.returncode, result.stdout.splitlines()) == (0, SEGMENTS)
