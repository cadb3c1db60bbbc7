"""Deploy files: vLLM-Omni's YAML, merged over the model's own file in `deploy/`.

The model's file holds every default, and so also says which keys take effect for that model.
"""

import json
import re
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from talkwire_engine.config.schema import Deploy, Tree
from talkwire_engine.config.vllm_omni import FOREIGN_KEYS, PLATFORMS
from talkwire_engine.config.yaml_file import not_valid, read_yaml_text
from talkwire_engine.errors import SetupError, first_problem, quoted, suggestion

STAGE_NAMES = ("talker", "code2wav")
THINKER = "stage 0 (the thinker, which is not served)"
# Written at the top of a file, these hold for each stage that does not set its own.
STAGE_WIDE_KEYS = ("dtype", "enforce_eager")
PLATFORM_FREE_KEYS = ("device", "distributed_executor_backend")


class _Loader(yaml.SafeLoader):
    """A loader for all floats, since PyYAML alone reads 5e-1 as a string."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a repeated key, such as a second `stages` that was pasted in. PyYAML would drop the first."""
        node = super().compose_mapping_node(anchor)
        seen: dict[str, str] = {}
        for key, value in node.value:
            written = yaml.serialize(value)
            if isinstance(key.value, str) and key.value != "<<" and seen.setdefault(key.value, written) != written:
                raise ValueError(f"line {key.start_mark.line + 1} gives {quoted(key.value)} a second value")
        return node


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\d+(\.\d*)?[eE][-+]?\d+$"), "0123456789")


@dataclass(frozen=True)
class DeployLayers:
    """The defaults, a user's files and the flags, read and checked but not yet merged."""

    schema: type[Deploy]
    defaults: Tree
    files: Tree
    flags: Tree
    ignored: list[str]  # keys that were given and have no effect on this model
    source: str
    first_stage: int = 0  # the talker's stage_id

    def resolve(self, platform: str | None = None) -> Deploy:
        user = dict(self.files)
        user = deep_merge(user, user.pop("platforms", {}).get(platform, {}))
        merged = deep_merge(deep_merge(self.defaults, self._spread(user)), self._spread(self.flags))
        try:
            return self.schema.model_validate(merged, strict=False)  # "8" is 8
        except ValidationError as error:
            problem = first_problem(error)[1]
            for number, name in enumerate(STAGE_NAMES, self.first_stage):
                problem = problem.replace(f"{name}.", f"stage {number}: ", 1)
            raise SetupError(f"{self.source}: {problem}") from None

    def _spread(self, layer: Tree) -> Tree:
        wide = {key: value for key, value in layer.items() if key in STAGE_WIDE_KEYS}
        rest = {key: value for key, value in layer.items() if key not in wide}
        return deep_merge(dict.fromkeys(STAGE_NAMES, wide), rest)


def read_deploy(name: str, schema: type[Deploy], path: Path | None = None, flags: Tree | None = None) -> DeployLayers:
    own_file = yaml.safe_load(files("talkwire_deploy").joinpath(name).read_bytes())
    first_stage = own_file["stages"][0]["stage_id"]  # 1 where vLLM-Omni has a thinker in front
    ignored: list[str] = []
    reshape = partial(_reshape, first_stage=first_stage, ignored=ignored)
    defaults = reshape(own_file, name)
    known: Tree = defaults | {key: None for key in STAGE_WIDE_KEYS if key in defaults["talker"]}
    known |= {name: known[name] | {"devices": None} for name in STAGE_NAMES}
    user: Tree = {}
    for file, tree in _chain(path) if path else []:
        platforms = _mapping(tree.pop("platforms", None), f"{file}: platforms")
        layer = _effective(reshape(tree, str(file)), known, str(file), ignored)
        for platform, block in platforms.items():
            where = f"{file}: platforms.{platform}"
            if platform not in PLATFORMS:
                raise SetupError(f"{file}: unknown platform {quoted(platform)}{suggestion(platform, PLATFORMS)}")
            block = _effective(reshape(_mapping(block, where), where), known, where, ignored)
            # These are needed before the platform is known.
            for key in PLATFORM_FREE_KEYS:
                if block.pop(key, None):
                    ignored.append(f"platforms.{platform}.{key}")
            layer.setdefault("platforms", {})[platform] = block
        user = deep_merge(user, layer)
    flags = dict(flags or {})
    overrides = reshape({"stages": flags.pop("stages", None)}, "--stage-overrides")
    flags = _effective(deep_merge(flags, overrides), known, "flags", ignored)
    for number, name in enumerate(STAGE_NAMES, first_stage):
        layers = [user, *user.get("platforms", {}).values(), flags]
        devices = [str(layer.get(name, {}).pop("devices", "")) for layer in layers]
        if max(devices) not in ("", "0"):
            ignored.append(f"stage {number} on devices {max(devices)} (both stages run on one, chosen with --device)")
    return DeployLayers(
        schema,
        defaults,
        user,
        flags,
        sorted(set(ignored)),
        f"{path} or a flag" if path and flags else str(path or "flags"),
        first_stage,
    )


def read_stage_overrides(text: str) -> Tree:
    """Read JSON such as {"0": {"max_num_seqs": 8}}, as flags for `read_deploy`."""
    try:
        stages = [{**keys, "stage_id": int(number)} for number, keys in json.loads(text).items()]
    except (ValueError, TypeError, AttributeError) as error:
        raise SetupError(f'--stage-overrides must be JSON like {{"0": {{"max_num_seqs": 8}}}}: {error}') from None
    return {"stages": stages}


def deep_merge(base: Tree, over: Tree) -> Tree:
    """Merge maps key by key. Anything else is replaced."""
    merged = dict(base)
    for key, value in over.items():
        both_maps = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = deep_merge(merged[key], value) if both_maps else value
    return merged


def _chain(path: Path) -> list[tuple[Path, Tree]]:
    """Read a file and those it names by `base_config`, the lowest first."""
    chain: list[tuple[Path, Tree]] = []
    while True:
        if any(path.resolve() == seen.resolve() for seen, _ in chain):
            raise SetupError(f"{path}: base_config leads back to this file")
        try:
            tree = _mapping(yaml.load(read_yaml_text(path), _Loader), str(path))
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise not_valid(path, error) from None
        base = tree.pop("base_config", None)
        chain.insert(0, (path, tree))
        if base is None:
            return chain
        path = path.parent / str(base)


def _reshape(tree: Tree, where: str, first_stage: int, ignored: list[str]) -> Tree:
    """Put each stage under its name, and the connectors' settings in one map, so that a plain merge serves."""
    stages, connectors = tree.pop("stages", None) or [], tree.pop("connectors", None)
    if misplaced := tree.keys() & STAGE_NAMES:
        raise SetupError(f"{where}: unknown key {min(misplaced)!r}; a stage's settings go in the list `stages`")
    if not isinstance(stages, list):
        raise SetupError(f"{where}: stages must be a list")
    for entry in stages:
        stage = _mapping(entry, f"{where}: each stage")
        number = {"0": 0, "1": 1, "2": 2}.get(str(stage.pop("stage_id", None)))
        if number is None or number > first_stage + 1:
            numbers = f"{first_stage} (the talker) or {first_stage + 1} (code2wav)"
            raise SetupError(f"{where}: each stage needs a stage_id, {numbers}")
        if number < first_stage:
            ignored.append(THINKER)
            continue
        stage = deep_merge(stage, _mapping(stage.pop("engine_args", None), f"{where}: engine_args"))
        extras = _mapping(stage.get("engine_extras"), f"{where}: engine_extras")
        stage = {key: extras[key] for key in STAGE_WIDE_KEYS if key in extras} | stage
        stage = deep_merge(stage, _mapping(stage.pop("runtime", None), f"{where}: runtime"))
        if stage.pop("async_chunk", None) is False:
            tree["async_chunk"] = False
        tree = deep_merge(tree, {STAGE_NAMES[number - first_stage]: stage})
    for name, entry in _mapping(connectors, f"{where}: connectors").items():
        inside = f"{where}: connectors.{name}"
        connector = _effective(_mapping(entry, inside), {"name": None, "extra": None}, inside, [])
        tree = deep_merge(tree, {"connectors": _mapping(connector.get("extra"), f"{inside}.extra")})
    return tree


def _effective(tree: Tree, known: Tree, where: str, ignored: list[str]) -> Tree:
    """Keep the keys that take effect, add those that do not to `ignored`, and refuse the rest."""
    kept: Tree = {}
    for key, value in tree.items():
        if isinstance(known.get(key), dict):
            kept[key] = _effective(_mapping(value, f"{where}: {key}"), known[key], where, ignored)
        elif key in known:
            if value is not None or known[key] is None:  # an empty value leaves a default alone
                kept[key] = value
        elif key in FOREIGN_KEYS:
            ignored.append(key)
        else:
            choices = [*known.keys() - STAGE_NAMES, "stages", "platforms", "base_config"]
            hint = suggestion(key, choices) or suggestion(key, FOREIGN_KEYS)
            raise SetupError(f"{where}: unknown key {quoted(key)}{hint}")
    return kept


def _mapping(value: object, what: str) -> Tree:
    if value is not None and not isinstance(value, dict):
        raise SetupError(f"{what} must be a map of keys to values")
    return dict(value or {})
