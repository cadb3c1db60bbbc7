"""What the models that run on torch have in common, short of importing it."""

import multiprocessing
from abc import ABC, abstractmethod
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, PositiveInt

from talkwire_engine import hub
from talkwire_engine.config import Deploy, DeployLayers, SamplingParams, Seed, Strict, TalkerConfig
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
    repo: str | None = None  # on the hub, if that is where the folder comes from
    deploy_file: str = ""
    deploy_schema: type[Deploy] = TorchDeploy
    config_files: ClassVar[list[str]]  # the small files that describe the model and its tokenizer

    @abstractmethod
    def weight_files(self, deploy: Any) -> list[str]:
        """Name the large files that this deploy config loads."""

    @abstractmethod
    def least_gpu_bytes(self, staging: "Staging", deploy: Any) -> int:
        """Return the GPU memory below which the model surely cannot serve a turn."""

    @abstractmethod
    def frontend(self, deploy: Any) -> Frontend: ...

    @abstractmethod
    def stages(self, staging: "Staging", deploy: Any) -> Stages: ...

    def download_weights(self, layers: DeployLayers) -> None:
        deploy: Any = layers.resolve()
        missing = [name for name in self.weight_files(deploy) if not (self.folder / name).exists()]
        if not self.repo or not missing or deploy.load_format == "dummy":
            return
        # In a process of its own, since the server should hold neither torch nor a CUDA context.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as checker:
            checker.submit(self.check_machine, layers).result()
        hub.download(self.repo, missing, revision=self.folder.name)

    def check_machine(self, layers: DeployLayers) -> None:
        """Raise `SetupError` if the model could not run here. It needs no weights, so it comes before the download."""
        from talkwire_engine.staging import staged

        deploy: Any = layers.resolve()
        deploy = layers.resolve(self.platform(deploy))
        with staged(self.folder, deploy, lambda *progress: None) as staging:
            staging.require_memory(self.least_gpu_bytes(staging, deploy))

    def platform(self, deploy: TorchDeploy) -> str:
        from talkwire_engine.staging import platform

        return platform(deploy)

    def load(self, deploy: TorchDeploy, report: Report) -> Stages:
        from talkwire_engine.staging import staged

        with staged(self.folder, deploy, report) as staging:
            return self.stages(staging, deploy)
