"""What the models that run on torch have in common, short of importing it."""

import logging
import multiprocessing
from abc import ABC, abstractmethod
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from talkwire_engine.config.merge import DeployLayers
from talkwire_engine.config.schema import Deploy, TorchDeploy
from talkwire_engine.interface import Frontend, Report, Stages
from talkwire_engine.models.common import hub

if TYPE_CHECKING:
    from talkwire_engine.runtime.loader import ModelLoader

logger = logging.getLogger("talkwire.engine")


@dataclass
class TorchCheckpoint(ABC):
    """The files of a model that runs on torch. A family adds its frontend and its stages."""

    folder: Path  # in the official layout
    repo: str | None = None  # on the hub, if that is where the folder comes from
    deploy_file: str = ""
    deploy_schema: type[Deploy] = TorchDeploy
    config_files: ClassVar[list[str]]  # the small files that describe the model and its tokenizer
    may_be_sharded: ClassVar[bool] = False  # so an index of its weight files is fetched too, if it has one
    licence_notice: ClassVar[str] = ""  # if its use is restricted; said before a download, and at every start

    @abstractmethod
    def weight_files(self, deploy: Any) -> list[str]:
        """Name the large files that this deploy config loads."""

    @abstractmethod
    def least_gpu_bytes(self, loader: "ModelLoader", deploy: Any) -> int:
        """Return the GPU memory below which the model surely cannot serve a turn."""

    @abstractmethod
    def frontend(self, deploy: Any) -> Frontend: ...

    @abstractmethod
    def stages(self, loader: "ModelLoader", deploy: Any) -> Stages: ...

    def download_weights(self, layers: DeployLayers) -> None:
        deploy: Any = layers.resolve()
        if not self.repo or deploy.load_format == "dummy":
            return
        if not (missing := [name for name in self.weight_files(deploy) if not (self.folder / name).exists()]):
            return
        # In a process of its own, since the server should hold neither torch nor a CUDA context.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as checker:
            checker.submit(self.check_machine, layers).result()
        if self.licence_notice:
            logger.warning("Downloading %s; %s.", self.repo, self.licence_notice)
        hub.download(self.repo, missing, revision=self.folder.name)

    def check_machine(self, layers: DeployLayers) -> None:
        """Raise `SetupError` if the model could not run here. It needs no weights, so it comes before the download."""
        from talkwire_engine.runtime.loader import open_loader

        deploy: Any = layers.resolve()
        deploy = layers.resolve(self.platform(deploy))
        with open_loader(self.folder, deploy, lambda *progress: None) as loader:
            loader.require_memory(self.least_gpu_bytes(loader, deploy))

    def platform(self, deploy: TorchDeploy) -> str:
        from talkwire_engine.runtime.loader import platform

        return platform(deploy)

    def load(self, deploy: TorchDeploy, report: Report) -> Stages:
        from talkwire_engine.runtime.loader import open_loader

        with open_loader(self.folder, deploy, report) as loader:
            stages = self.stages(loader, deploy)
        return stages._replace(summary=f"{stages.summary}; {self.licence_notice}") if self.licence_notice else stages
