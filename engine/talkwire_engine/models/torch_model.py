"""What the models that run on torch have in common, short of importing it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, PositiveInt

from talkwire_engine.config import Deploy, SamplingParams, Seed, Strict, TalkerConfig
from talkwire_engine.model import Frontend, Report, Stages

if TYPE_CHECKING:
    from talkwire_engine.staging import Staging


class Lengths(SamplingParams):
    """In frames."""

    min_tokens: int = Field(ge=0, le=1 << 30)
    max_tokens: PositiveInt
    seed: Seed | None


class Nucleus(SamplingParams):
    temperature: float = Field(ge=0, le=100)
    top_k: int = Field(ge=-1, le=1 << 30)  # -1 or 0: no limit
    top_p: float = Field(gt=0, le=1)


class TorchStage(Strict):
    dtype: Literal["auto", "bfloat16", "float32"]
    enforce_eager: bool
    triton_kernels: bool
    gpu_memory_utilization: float | None = Field(gt=0, le=1)


class TorchTalker(TalkerConfig, TorchStage):
    max_batch_size: PositiveInt
    max_num_batched_tokens: int = Field(ge=2)
    max_model_len: int = Field(ge=64, le=32768)


class TorchCode2Wav(TorchStage):
    decode_batch_frames: int = Field(ge=1, le=2048)


class TorchDeploy(Deploy):
    device: str
    load_format: Literal["auto", "dummy"]
    talker: TorchTalker
    code2wav: TorchCode2Wav


@dataclass
class TorchCheckpoint(ABC):
    folder: Path  # in the official layout
    deploy_file: str = ""
    deploy_schema: type[Deploy] = TorchDeploy

    @staticmethod
    @abstractmethod
    def files(with_weights: bool) -> list[str]:
        """What to download."""

    @abstractmethod
    def frontend(self, deploy: Any) -> Frontend: ...

    @abstractmethod
    def stages(self, staging: "Staging", deploy: Any) -> Stages: ...

    def platform(self, deploy: TorchDeploy) -> str:
        from talkwire_engine.staging import platform

        return platform(deploy)

    def load(self, deploy: TorchDeploy, report: Report) -> Stages:
        from talkwire_engine.staging import staged

        with staged(self.folder, deploy, report) as staging:
            return self.stages(staging, deploy)
