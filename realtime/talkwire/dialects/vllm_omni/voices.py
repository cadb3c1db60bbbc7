"""The voice library's routes, in vLLM-Omni's shape."""

import asyncio
import hashlib
import time
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, Json, StringConstraints
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from talkwire.dialects.common.http import caller_of, refuse_tokens
from talkwire.limits import MAX_MESSAGE_BYTES
from talkwire.service.models import Models, able_to_clone
from talkwire.service.voice_list import all_voices
from talkwire.settings import Embedding, Transcript, parse
from talkwire.voices.library import NameTakenError
from talkwire.voices.names import checked_name
from talkwire.voices.references import Reference, check_embedding
from talkwire.voices.voice_file import Voice
from talkwire_engine.errors import TurnError, quoted
from talkwire_engine.interface import Clone

# An upload is counted as memory, and stays there. A temporary file could meet a full or read-only disk.
MultiPartParser.spool_max_size = MAX_MESSAGE_BYTES


class _Upload(BaseModel):
    name: Annotated[str, StringConstraints(strip_whitespace=True), AfterValidator(checked_name)]
    consent: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
    ref_text: Transcript | None = None
    speaker_description: str | None = Field(None, max_length=2000)
    speaker_embedding: Json[Embedding] | None = None
    replace: bool = True


async def list_voices(request: Request) -> Response:
    models: Models = request.app.state.service.models
    stored, damaged = await models.options.library.listing()
    grant = caller_of(request).grant
    if grant and not grant.voices:  # any visitor of a page may hold this token, so it sees names alone
        uploaded, damaged = [{"name": voice.name} for voice in stored if models.cloners], []
    else:
        uploaded = await asyncio.to_thread(list, map(_described, stored))
    usable = all_voices(models, stored)
    names = sorted({"default", *(voice.name for voice in usable)}, key=str.casefold)
    details = [{"name": name, "model": model.name, "languages": model.info.languages} for name, _, model in usable]
    return JSONResponse({"voices": names, "voice_details": details, "uploaded_voices": uploaded, "damaged": damaged})


async def add_voice(request: Request) -> Response:
    refuse_tokens(request, unless_for_voices=True)
    models: Models = request.app.state.service.models
    async with request.form(max_files=1, max_fields=20) as form:
        upload = parse(_Upload, {name: value for name, value in form.items() if isinstance(value, str) and value})
        file = form.get("audio_sample")
        clip, mime_type = (await file.read(), file.content_type) if isinstance(file, UploadFile) else (None, None)
    prefix, _, rest = upload.name.partition(":")  # MODEL:VOICE is how one model's voice is asked for
    if upload.name.lower() in ("default", ".", "..") or models.owners(upload.name) or (rest and models.get(prefix)):
        raise TurnError(f"{quoted(upload.name)} is a built-in voice or a reserved name", param="name")
    if not models.cloners:
        raise TurnError("this model does not clone voices" if len(models) == 1 else "no model here clones voices")
    able = able_to_clone(models.cloners, upload.speaker_embedding, upload.ref_text)
    model = next((each for each in able if each.link.alive), able[0])
    if (clip is None) == (upload.speaker_embedding is None):
        raise TurnError("give either audio_sample, as a file, or speaker_embedding", param="audio_sample")
    voice = Voice(**upload.model_dump(exclude={"replace"}), created_at=int(time.time()))
    if clip is None:
        check_embedding(upload.speaker_embedding or [], model.info)
    else:
        # This refuses a bad clip now, and leaves a good one ready for its first turn.
        async with model.clips.use(Reference(clip, Clone(upload.ref_text or None))):
            voice.clip_sha256 = (await asyncio.to_thread(hashlib.sha256, clip)).hexdigest()
            voice.file_size, voice.mime_type = len(clip), (mime_type or "")[:100] or None
    try:
        await asyncio.to_thread(model.options.library.put, voice, clip, upload.replace)
    except NameTakenError as error:
        raise HTTPException(409, str(error)) from None
    return JSONResponse({"success": True, "voice": _described(voice)})


async def remove_voice(request: Request) -> Response:
    refuse_tokens(request, unless_for_voices=True)
    name = request.path_params["name"]
    if not await asyncio.to_thread(request.app.state.service.models.options.library.remove, name):
        raise TurnError(f"there is no stored voice {quoted(name)}", "not_found", "name")
    return JSONResponse({"success": True, "message": f"removed {quoted(name)}"})


def _described(voice: Voice) -> dict[str, Any]:
    embedding = voice.speaker_embedding
    source = {"embedding_source": "direct" if embedding else "audio", "embedding_dim": embedding and len(embedding)}
    fields = voice.model_dump(exclude={"format", "clip_sha256", "speaker_embedding"}, exclude_none=True)
    return {"mime_type": None} | fields | source
