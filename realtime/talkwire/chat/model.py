"""Streams replies from an OpenAI-style chat server."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Annotated, Any, Literal, NamedTuple, Self

import httpx
from pydantic import AliasChoices, BaseModel, Field, ValidationError, model_validator

from talkwire.limits import IDLE_TURN_SECONDS, MAX_CHAT_CHARACTERS, MAX_CHAT_MESSAGES
from talkwire_engine.errors import Code, SetupError, TurnError
from talkwire_engine.validation import Strict

CONNECT_SECONDS = 10
SILENCE_SECONDS = IDLE_TURN_SECONDS - 10  # so that the error names the chat model
MAX_EVENT_BYTES = 1 << 20
# A server tokenises a message with its template, so these would end it or begin another speaker's.
_CONTROL_TOKEN = re.compile(r"<(?=[|｜]|/?s>|[be]os>|(?:start|end)_of_turn>|\w+\|>)|\[(?=/?(?:INST|SYSTEM_PROMPT)\])")
_FAILED_ENDINGS: dict[str | None, Code] = {
    "error": "unavailable",
    "abort": "unavailable",
    "content_filter": "invalid_request",  # the same messages would be stopped again
}
_CODES: dict[int, Code] = {400: "invalid_request", 413: "too_large", 422: "invalid_request", 429: "overloaded"}


class _Message(Strict):
    role: Literal["system", "developer", "user", "assistant"]
    content: str  # never parts, whose URLs the chat server would fetch


class _Sampling(Strict):
    max_tokens: int | None = Field(
        None, ge=1, le=1 << 20, validation_alias=AliasChoices("max_tokens", "max_completion_tokens")
    )
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)


class Chat(Strict):
    """The fields of a `chat` message that are for the chat model."""

    messages: Annotated[list[_Message], Field(min_length=1, max_length=MAX_CHAT_MESSAGES, fail_fast=True)]
    llm: _Sampling | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if sum(len(message.content) for message in self.messages) > MAX_CHAT_CHARACTERS:
            raise TurnError(f"messages: at most {MAX_CHAT_CHARACTERS:,} characters", "too_large", "messages")
        return self


class ReplyDelta(NamedTuple):
    """The next text of a chat model's reply."""

    text: str
    finish_reason: str | None


class _Part(BaseModel):
    type: str
    text: str = ""


class _Delta(BaseModel):
    content: str | list[_Part] | None = None  # Mistral's reasoning models send parts, some of which are thinking

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content if part.type == "text")
        return self.content or ""


class _Choice(BaseModel):
    delta: _Delta = _Delta()
    finish_reason: str | None = None


class _Event(BaseModel):
    choices: list[_Choice] = []
    object: Any = None
    type: Any = None
    error: dict[str, Any] | str | None = None
    message: str | None = None

    @property
    def is_failure(self) -> bool:
        return bool(self.error or "error" in (self.object, self.type) or (self.message and not self.choices))

    @property
    def cause(self) -> str | None:
        cause = self.error.get("message") if isinstance(self.error, dict) else self.error or self.message
        return None if cause is None else str(cause)[:300]


class ChatModel:
    """A client of one model on an OpenAI-style chat server."""

    def __init__(self, http: httpx.AsyncClient, name: str) -> None:
        self._http, self.name = http, name
        self._limit_name = "max_tokens"

    async def reply(self, chat: Chat) -> AsyncGenerator[ReplyDelta]:
        """Closing it ends the request, and with that the generation. Raises `TurnError` with the cause of a failure."""
        messages = [
            {"role": each.role, "content": _CONTROL_TOKEN.sub("\\g<0>\N{ZERO WIDTH SPACE}", each.content)}
            for each in chat.messages
        ]
        sampling = chat.llm.model_dump(exclude_none=True) if chat.llm else {}
        try:
            async with aclosing(await self._request(messages, sampling)) as response:
                has_ended = False
                async for data in _event_data(response):  # to the very end, so that the connection can be used again
                    if data == b"[DONE]":
                        has_ended = True
                    elif (event := _Event.model_validate_json(data)).is_failure:
                        raise _failure(f"failed: {event.cause or 'it gave no cause'}")
                    elif event.choices:
                        choice = event.choices[0]
                        has_ended = has_ended or bool(choice.finish_reason)
                        yield ReplyDelta(choice.delta.text, choice.finish_reason)
                        if code := _FAILED_ENDINGS.get(choice.finish_reason):
                            raise _failure(f"broke off its reply, with the reason {choice.finish_reason}", code)
                if not has_ended:
                    raise _failure("did not finish its stream of events")
        except httpx.ReadTimeout:
            raise _failure(f"sent nothing for {SILENCE_SECONDS:.0f} s") from None
        except httpx.HTTPError as error:
            raise _failure(f"could not be reached, or broke off: {_described(error)}") from None
        except ValidationError:
            raise _failure("sent an event that is no chat completion") from None

    async def _request(self, messages: list[dict[str, str]], sampling: dict[str, Any]) -> httpx.Response:
        """Begin a streamed completion. Raises `TurnError` if the server refuses it."""
        limit_name = self._limit_name
        body = {"model": self.name, "messages": messages, "stream": True, **sampling}
        if "max_tokens" in body:
            body[limit_name] = body.pop("max_tokens")
        response = await self._http.send(self._http.build_request("POST", "chat/completions", json=body), stream=True)
        if response.status_code == 200:
            return response
        async with aclosing(response):
            refusal = await _refusal(response)
        # OpenAI's reasoning models take the limit only under its newer name, which many other servers do not know.
        if "max_tokens" in body and "max_completion_tokens" in refusal.message:
            self._limit_name = "max_completion_tokens"
            return await self._request(messages, sampling)
        raise refusal.detached()


@asynccontextmanager
async def connect_chat(url: str, name: str | None, api_key: str | None, *, direct: bool) -> AsyncIterator[ChatModel]:
    """With no `name`, the server is asked for its first. `direct` ignores the environment's proxies."""
    address = httpx.URL(url)
    async with httpx.AsyncClient(
        base_url=address.join("/v1") if address.path == "/" else address,
        headers={"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {api_key}"} if api_key else {}),
        timeout=httpx.Timeout(CONNECT_SECONDS, read=SILENCE_SECONDS),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=4),
        trust_env=not direct,
    ) as http:
        yield ChatModel(http, name or await _first_model(http))


async def _first_model(http: httpx.AsyncClient) -> str:
    try:
        response = await http.get("models", timeout=CONNECT_SECONDS)
        if response.status_code == 200:
            return str(response.json()["data"][0]["id"])
        problem = f"it answered {response.status_code}"
    except httpx.HTTPError as error:
        problem = _described(error)
    except (ValueError, LookupError, TypeError):
        problem = "it lists none"
    raise SetupError(f"cannot learn the model at --llm-url ({problem}); check the URL, or name the model with --llm")


async def _event_data(response: httpx.Response) -> AsyncIterator[bytes]:
    """Not httpx's own lines, which have no bound and also end at U+2028, as a reply may hold."""
    rest = b""
    async for block in response.aiter_bytes():
        *lines, rest = (rest + block).split(b"\n")
        if len(rest) > MAX_EVENT_BYTES:
            raise _failure(f"sent an event of over {MAX_EVENT_BYTES >> 20} MiB")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()):
                yield data


async def _refusal(response: httpx.Response) -> TurnError:
    status = response.status_code
    if status in (401, 403):  # its message may quote the key
        return _failure(f"answered {status}; check --llm-api-key")
    try:
        cause = _Event.model_validate_json(await anext(response.aiter_bytes(1 << 16), b"")).cause
    except ValidationError:
        cause = None
    return _failure(f"answered {status}: {cause or response.reason_phrase}", _CODES.get(status, "unavailable"))


def _described(error: httpx.HTTPError) -> str:
    return str(error) or type(error).__name__


def _failure(what: str, code: Code = "unavailable") -> TurnError:
    return TurnError(f"the chat model {what}", code)
