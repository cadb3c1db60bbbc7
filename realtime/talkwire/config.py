"""Everything that `talkwire serve` can be told, under its flags' names. docs/configuration.md describes them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import typer
from pydantic import BaseModel, BeforeValidator, ConfigDict, DirectoryPath, Field, HttpUrl, ValidationError

from talkwire_engine.errors import SetupError, first_problem, suggestion

Names = Annotated[tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]
DEFAULT_MODEL = "piper:en_US-ljspeech-medium"


class ModelFlags(BaseModel):
    """The options that can be given for all the models, or for one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    served_model_name: Names = ()
    task_type: str | None = None
    deploy_config: Path | None = None
    stage_overrides: str = "{}"
    device: str | None = None
    dtype: str | None = None
    enforce_eager: bool | None = None
    async_chunk: bool | None = None
    load_format: Literal["auto", "dummy"] | None = None
    distributed_executor_backend: Literal["uni", "mp"] | None = None
    max_num_seqs: int | None = None
    max_model_len: int | None = None
    gpu_memory_utilization: float | None = Field(default=None, gt=0, le=1)

    def deploy_flags(self) -> dict[str, Any]:
        top = {"device", "dtype", "enforce_eager", "async_chunk", "load_format", "distributed_executor_backend"}
        talker = self.model_dump(include={"max_num_seqs", "max_model_len", "gpu_memory_utilization"}, exclude_none=True)
        return self.model_dump(include=top, exclude_none=True) | {"talker": talker}


class ModelEntry(ModelFlags):
    """One of the models to serve, with the options that were given for it alone."""

    model: str


def _as_entries(given: object) -> list[object]:
    """A model is its name, or a map of `model` and its own options. Several are a list of those."""
    listed = given if isinstance(given, list | tuple) else [given]
    return [{"model": each} if isinstance(each, str) else each for each in listed]


class Config(ModelFlags):
    """The server's options, checked. The command line, `create_app` and Ray all make one."""

    model: Annotated[tuple[ModelEntry, ...], BeforeValidator(_as_entries), Field(min_length=1)] = (
        ModelEntry(model=DEFAULT_MODEL),
    )
    host: str = "127.0.0.1"
    language: str | None = None
    pronunciations: Path | None = None
    voices_dir: Path = Path(typer.get_app_dir("talkwire")) / "voices"
    voice_alias: Names = ()
    tts_max_instructions_length: int = Field(500, ge=0, le=4000)
    stream_as_sse: bool = False
    pace_audio: bool = False
    min_turns: int = Field(1, ge=1)
    shutdown_timeout: float = Field(25, ge=0)
    log_turns: bool = True

    llm: str | None = None
    llm_url: HttpUrl | None = None
    llm_api_key: str | None = Field(None, pattern=r"^[ -~]*$", repr=False)
    llm_args: str = ""

    api_key: Names = Field((), repr=False)
    api_key_file: Path | None = None
    no_auth: bool = False
    max_turns_per_key: int | None = Field(None, ge=1)
    allowed_origins: Names = ()
    allowed_hosts: Names = ()
    allowed_media_domains: Names = ()
    allowed_local_media_path: DirectoryPath | None = None

    @classmethod
    def checked(cls, given: dict[str, Any]) -> Self:
        """Check options, among which None means "not given". Raises `SetupError`."""
        if unknown := given.keys() - cls.model_fields.keys():
            name = min(unknown)
            raise SetupError(f"unknown option {name!r}{suggestion(name, cls.model_fields)}")
        try:
            return cls.model_validate({name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise SetupError(first_problem(error)[1]) from None
