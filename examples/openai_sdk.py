"""OpenAI's SDK, with only its URL changed: python examples/openai_sdk.py [URL]

pip install openai
"""

import os
import sys
import wave

from openai import OpenAI


def main(url: str = "http://127.0.0.1:8000") -> None:
    client = OpenAI(base_url=f"{url}/v1", api_key=os.environ.get("TALKWIRE_API_KEY", "none"))
    request = client.audio.speech.with_streaming_response.create(
        model="gpt-4o-mini-tts", voice="alloy", input="Good morning. The room has changed.", response_format="pcm"
    )
    with request as response, wave.open("reply.wav", "wb") as wav:
        wav.setparams((1, 2, 24_000, 0, "NONE", ""))
        for chunk in response.iter_bytes():
            wav.writeframes(chunk)


main(*sys.argv[1:])
