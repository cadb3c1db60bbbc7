"""VoxCPM2: two language models guide a short diffusion to each patch of latents, and a VAE makes the samples."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from talkwire_engine.config.schema import Deploy
from talkwire_engine.interface import Frontend, Stages
from talkwire_engine.models.common.checkpoint import TorchCheckpoint
from talkwire_engine.models.voxcpm2.config import ModelConfig, VoxDeploy
from talkwire_engine.validation import read_json

if TYPE_CHECKING:
    from talkwire_engine.runtime.loader import ModelLoader


@dataclass
class VoxCPM2(TorchCheckpoint):
    """A VoxCPM2 checkpoint."""

    deploy_file: str = "voxcpm2.yaml"
    deploy_schema: type[Deploy] = VoxDeploy
    config_files = ["config.json", "tokenizer.json"]

    def __post_init__(self) -> None:
        self.config = read_json(self.folder / "config.json", ModelConfig)

    def weight_files(self, deploy: VoxDeploy) -> list[str]:
        return ["audiovae.pth", "model.safetensors"]

    def least_gpu_bytes(self, loader: "ModelLoader", deploy: VoxDeploy) -> int:
        from talkwire_engine.models.voxcpm2.stages import least_gpu_bytes

        return least_gpu_bytes(loader, self.config, deploy)

    def frontend(self, deploy: VoxDeploy) -> Frontend:
        from talkwire_engine.models.voxcpm2.frontend import VoxFrontend

        return VoxFrontend(self.folder, self.config, deploy)

    def stages(self, loader: "ModelLoader", deploy: VoxDeploy) -> Stages:
        from talkwire_engine.models.voxcpm2.stages import load

        return load(loader, self.config, deploy)
