"""The Python client."""

import pytest

import talkwire


async def test_words_say_where_they_end_in_the_text(server):
    text = "<think>Go 🎉 on</think> Go 🎉 [on](http://on.a) 雨停"
    async with talkwire.connect(server.url) as client:
        speech = client.speak(list(text))
        assert [chunk async for chunk in speech]
    ends = [(word.text, word.text_end) for word in speech.words]
    assert ends == [("Go", 25), ("[on", 31), ("雨", 47), ("停", 48)]


async def test_a_turn_is_iterated_only_once(server):
    async with talkwire.connect(server.url) as client:
        speech = client.speak(["Hi."])
        assert [chunk async for chunk in speech]
        with pytest.raises(RuntimeError, match="only once"):
            await anext(aiter(speech))
        await server.until_idle()


async def test_an_openai_base_url_will_do_and_an_error_names_the_address(server):
    async with talkwire.connect(f"{server.url}/v1/") as client:
        assert client.is_open
    with pytest.raises(talkwire.TalkwireError, match="/other/v1/stream refused"):
        await talkwire.connect(f"{server.url}/other").__aenter__()
