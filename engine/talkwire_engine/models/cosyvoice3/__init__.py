"""CosyVoice3: a speech LM picks tokens, flow matching turns them into a mel spectrogram, and a vocoder into samples."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from talkwire_engine.config.schema import Deploy
from talkwire_engine.interface import Frontend, Stages
from talkwire_engine.models.common.checkpoint import TorchCheckpoint
from talkwire_engine.models.cosyvoice3.config import CLIP_MODELS, RECIPE, TEXT_FOLDER, CosyDeploy, ModelConfig

if TYPE_CHECKING:
    from talkwire_engine.runtime.loader import ModelLoader


@dataclass
class CosyVoice3(TorchCheckpoint):
    """A CosyVoice3 checkpoint."""

    deploy_file: str = "cosyvoice3.yaml"
    deploy_schema: type[Deploy] = CosyDeploy
    config_files = [RECIPE, *(f"{TEXT_FOLDER}/{name}" for name in ("config.json", "vocab.json", "merges.txt"))]

    def __post_init__(self) -> None:
        self.config = ModelConfig.read(self.folder)

    def weight_files(self, deploy: CosyDeploy) -> list[str]:
        return [*CLIP_MODELS, "hift.pt", "flow.pt", deploy.talker.weights_file]

    def least_gpu_bytes(self, loader: "ModelLoader", deploy: CosyDeploy) -> int:
        from talkwire_engine.models.cosyvoice3.stages import least_gpu_bytes

        return least_gpu_bytes(loader, self.config, deploy)

    def frontend(self, deploy: CosyDeploy) -> Frontend:
        from talkwire_engine.models.cosyvoice3.frontend import CosyFrontend

        return CosyFrontend(self.folder, deploy)

    def stages(self, loader: "ModelLoader", deploy: CosyDeploy) -> Stages:
        from talkwire_engine.models.cosyvoice3.stages import load

        return load(loader, self.config, deploy)
