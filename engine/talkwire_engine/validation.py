"""What input is checked with, wherever it enters: a strict base model, and readers for a checkpoint's files."""

from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from talkwire_engine.errors import SetupError, first_problem

Seed = Annotated[int, Field(ge=-(2**63), lt=2**64)]


class Strict(BaseModel):
    """A pydantic model that refuses unknown fields, loose types and NaN."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


Schema = TypeVar("Schema", bound=BaseModel)


def read_text(path: Path) -> str:
    """Read one of a checkpoint's text files. Raises `SetupError` if it is missing or not UTF-8."""
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SetupError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def read_json(path: Path, schema: type[Schema]) -> Schema:
    """Read one of a checkpoint's JSON files. Raises `SetupError` if it does not fit `schema`."""
    try:
        return schema.model_validate_json(read_text(path))
    except ValidationError as error:
        raise SetupError(f"{path}: {first_problem(error)[1]}") from None
