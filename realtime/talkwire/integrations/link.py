"""What the plugins share: a connection that is made again whenever it has been lost."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from typing import Any

from talkwire.client import Chunk, Client, TalkwireError, Text, Word, connect
from talkwire.text.languages import offered_language

PING_TIMEOUT_SECONDS = 5.0  # a caller is waiting, and frameworks never block their event loop
SILENCE = bytes(960)


class Link:
    """A plugin's connection to the server."""

    def __init__(self, url: str, api_key: str | None) -> None:
        self._url, self._api_key = url, api_key
        self._client: Client | None = None
        self._connection = AsyncExitStack()
        self._connecting = asyncio.Lock()
        self._turns = 0
        self.model = "unknown"

    async def open(self) -> Client:
        async with self._connecting:
            if not (self._client and self._client.is_open):
                await self.close()
                opening = connect(self._url, api_key=self._api_key, ping_timeout=PING_TIMEOUT_SECONDS)
                self._client = await self._connection.enter_async_context(opening)
                self.model = self._client.info["model"]
            return self._client

    async def close(self) -> None:
        self._client = None
        await self._connection.pop_all().aclose()

    async def speak(self, text: Text, sample_rate: int, settings: dict[str, Any]) -> AsyncGenerator[Chunk | Word, None]:
        """One turn. There is always a chunk, since both frameworks take none for a failure."""
        if settings.keys() & {"response_format", "sample_rate"}:
            raise TalkwireError("the framework sets response_format and sample_rate", "invalid_request")
        client = await self.open()
        if language := settings.get("language"):
            settings = settings | {"language": offered_language(language, client.info["languages"]) or language}
        self._turns += 1
        has_audio = False
        try:
            async with aclosing(client.speak(text, sample_rate=sample_rate, **settings).events()) as events:
                async for event in events:
                    has_audio = has_audio or isinstance(event, Chunk)
                    if not isinstance(event, str):
                        yield event
        except TalkwireError as error:
            if error.retryable and self._turns == 1 and client is self._client:
                await self.close()  # behind a load balancer, a new connection may reach a better server
            raise
        finally:
            self._turns -= 1
        if not has_audio:
            yield Chunk(SILENCE, sample_rate, 0)
