"""Piper voices: small VITS models that run on a CPU through onnxruntime."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from talkwire_engine.config.merge import DeployLayers
from talkwire_engine.config.schema import Deploy
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Checkpoint, Frontend, Report, Stages
from talkwire_engine.models.common import hub
from talkwire_engine.models.piper.catalogue import REPO
from talkwire_engine.models.piper.config import VOICE_NAME, PiperDeploy


@dataclass
class Piper:
    """A Piper voice's files."""

    path: Path  # the .onnx file; its .onnx.json lies beside it
    hub_name: str | None = None  # of that file in the voices' repository, if that is where it comes from
    companions: tuple[Path, ...] = ()  # further voices that its engine loads
    deploy_file: str = "piper.yaml"
    deploy_schema: type[Deploy] = PiperDeploy

    @classmethod
    def find(cls, voice: str) -> Self:
        if voice.endswith(".onnx"):
            path = Path(os.path.expanduser(voice))
            if not path.is_file():
                raise SetupError(f"there is no file {path}")
            return cls(path)
        if not (parts := VOICE_NAME.fullmatch(voice)):
            raise SetupError(
                f"{voice!r} is neither a Piper voice, such as en_US-ljspeech-medium, nor an .onnx file or a folder of "
                "them; `talkwire voices available` lists the voices"
            )
        locale, language, speaker, quality = parts.groups()
        name = f"{language}/{locale}/{speaker}/{quality}/{voice}.onnx"
        return cls(hub.download(REPO, [f"{name}.json"]) / name, name)

    def download_weights(self, layers: DeployLayers) -> None:
        from talkwire_engine.models.piper.voice import read_voice_config

        read_voice_config(self.path)
        if self.hub_name and not self.path.exists():
            hub.download(REPO, [self.hub_name], revision=self.path.parents[self.hub_name.count("/")].name)

    def together_with(self, other: Checkpoint) -> Self | None:
        return replace(self, companions=(*self.companions, other.path)) if isinstance(other, Piper) else None

    def frontend(self, deploy: PiperDeploy) -> Frontend:
        from talkwire_engine.models.piper.frontend import PiperFrontend

        return PiperFrontend(self.path, deploy)

    def platform(self, deploy: PiperDeploy) -> str:
        return "cpu"

    def load(self, deploy: PiperDeploy, report: Report) -> Stages:
        from talkwire_engine.models.piper.stages import load

        return load([self.path, *self.companions], deploy, report)
