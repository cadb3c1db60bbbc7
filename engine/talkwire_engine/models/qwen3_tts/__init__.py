"""Qwen3-TTS 12Hz: a talker picks each frame's first code, a predictor the other 15, and a codec makes the samples."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from talkwire_engine.config.schema import Deploy
from talkwire_engine.interface import Frontend, Stages
from talkwire_engine.models.common.checkpoint import TorchCheckpoint
from talkwire_engine.models.qwen3_tts.config import ModelConfig, QwenDeploy

if TYPE_CHECKING:
    from talkwire_engine.runtime.loader import ModelLoader


@dataclass
class Qwen3TTS(TorchCheckpoint):
    """A Qwen3-TTS checkpoint: CustomVoice, VoiceDesign or Base."""

    deploy_file: str = "qwen3_tts.yaml"
    deploy_schema: type[Deploy] = QwenDeploy
    config_files = ["config.json", "speech_tokenizer/config.json", "vocab.json", "merges.txt"]

    def __post_init__(self) -> None:
        self.config = ModelConfig.read(self.folder)

    def weight_files(self, deploy: QwenDeploy) -> list[str]:
        return ["speech_tokenizer/model.safetensors", "model.safetensors"]

    def least_gpu_bytes(self, loader: "ModelLoader", deploy: QwenDeploy) -> int:
        from talkwire_engine.models.qwen3_tts.stages import least_gpu_bytes

        return least_gpu_bytes(loader, self.config, deploy)

    def frontend(self, deploy: QwenDeploy) -> Frontend:
        from talkwire_engine.models.qwen3_tts.frontend import QwenFrontend

        return QwenFrontend(self.folder, self.config, deploy)

    def stages(self, loader: "ModelLoader", deploy: QwenDeploy) -> Stages:
        from talkwire_engine.models.qwen3_tts.stages import load

        return load(loader, self.config, deploy)
