"""Qwen3-Omni's talker, with no thinker: Qwen3-TTS's streamed layout, on a mixture of experts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from talkwire_engine.config.schema import Deploy
from talkwire_engine.interface import Frontend, Stages
from talkwire_engine.layers.shard_index import shards_with
from talkwire_engine.models.common.checkpoint import TorchCheckpoint
from talkwire_engine.models.qwen3_omni.config import TEXT_EMBEDDING, ModelConfig, OmniDeploy
from talkwire_engine.validation import read_json

if TYPE_CHECKING:
    from talkwire_engine.runtime.loader import ModelLoader


@dataclass
class Qwen3Omni(TorchCheckpoint):
    """A Qwen3-Omni checkpoint that has a talker."""

    deploy_file: str = "qwen3_omni.yaml"
    deploy_schema: type[Deploy] = OmniDeploy
    config_files = ["config.json", "vocab.json", "merges.txt"]
    may_be_sharded = True

    def __post_init__(self) -> None:
        self.config = read_json(self.folder / "config.json", ModelConfig)

    def weight_files(self, deploy: OmniDeploy) -> list[str]:
        return shards_with(self.folder, (TEXT_EMBEDDING, "talker.", "code2wav."))

    def least_gpu_bytes(self, loader: "ModelLoader", deploy: OmniDeploy) -> int:
        from talkwire_engine.models.qwen3_omni.stages import least_gpu_bytes

        return least_gpu_bytes(loader, self.config, deploy)

    def frontend(self, deploy: OmniDeploy) -> Frontend:
        from talkwire_engine.models.qwen3_omni.frontend import OmniFrontend

        return OmniFrontend(self.folder, self.config, deploy)

    def stages(self, loader: "ModelLoader", deploy: OmniDeploy) -> Stages:
        from talkwire_engine.models.qwen3_omni.stages import load

        return load(loader, self.config, deploy)
