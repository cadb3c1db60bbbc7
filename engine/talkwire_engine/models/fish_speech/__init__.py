"""Fish Speech S2 Pro: a slow transformer picks each frame's first code, a fast one the other nine, and a codec makes
the samples. Its weights are for non-commercial use only.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from talkwire_engine.config.schema import Deploy
from talkwire_engine.interface import Frontend, Stages
from talkwire_engine.layers.shard_index import shards_with
from talkwire_engine.models.common.checkpoint import TorchCheckpoint
from talkwire_engine.models.fish_speech.config import CODEC_FILE, FishDeploy, ModelConfig
from talkwire_engine.validation import read_json

if TYPE_CHECKING:
    from talkwire_engine.runtime.loader import ModelLoader


@dataclass
class FishSpeech(TorchCheckpoint):
    """A Fish Speech S2 checkpoint."""

    deploy_file: str = "fish_speech.yaml"
    deploy_schema: type[Deploy] = FishDeploy
    config_files = ["config.json", "tokenizer.json"]
    may_be_sharded = True
    licence_notice = "its weights are for non-commercial use only, under the Fish Audio Research License"

    def __post_init__(self) -> None:
        self.config = read_json(self.folder / "config.json", ModelConfig)

    def weight_files(self, deploy: FishDeploy) -> list[str]:
        return [CODEC_FILE, *shards_with(self.folder)]

    def least_gpu_bytes(self, loader: "ModelLoader", deploy: FishDeploy) -> int:
        from talkwire_engine.models.fish_speech.stages import least_gpu_bytes

        return least_gpu_bytes(loader, self.config, deploy)

    def frontend(self, deploy: FishDeploy) -> Frontend:
        from talkwire_engine.models.fish_speech.frontend import FishFrontend

        return FishFrontend(self.folder, self.config, deploy)

    def stages(self, loader: "ModelLoader", deploy: FishDeploy) -> Stages:
        from talkwire_engine.models.fish_speech.stages import load

        return load(loader, self.config, deploy)
