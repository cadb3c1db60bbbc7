"""Gets a model's files from the model hub. Files that are in its cache are used without asking the hub."""

from pathlib import Path

from talkwire_engine.errors import SetupError


class NoSuchFileError(SetupError):
    """The hub has the repository, and says that it lacks the file."""


def download(repo: str, names: list[str], revision: str | None = None) -> Path:
    """Fetch files of one revision of a repository, and return the folder that holds them.

    The folder is named after that revision, so its name fetches further files into the same folder.
    """
    for name in names:
        folder = _fetch(repo, name, revision).parents[name.count("/")]
        revision = folder.name
    return folder


def _from_earlier_revision(repo: str, name: str) -> Path | None:
    """Piper's voices share a repository, so fetching one moves the cache to a revision that lacks the others."""
    from huggingface_hub import constants

    snapshots = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots")
    copies = [snapshot / name for snapshot in snapshots.glob("*") if (snapshot / name).is_file()]
    return max(copies, key=lambda path: path.lstat().st_mtime, default=None)


def _fetch(repo: str, name: str, revision: str | None) -> Path:
    import huggingface_hub  # slow to import, and a local model needs none of it
    from huggingface_hub.errors import RemoteEntryNotFoundError

    cached = huggingface_hub.try_to_load_from_cache(repo, name, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    if cached is not None:  # the cache also remembers which files a revision lacks
        raise NoSuchFileError(f"{repo} on the model hub has no {name}")
    if revision is None and (earlier := _from_earlier_revision(repo, name)):
        return earlier
    try:
        return Path(huggingface_hub.hf_hub_download(repo, name, revision=revision))
    except RemoteEntryNotFoundError:
        raise NoSuchFileError(f"{repo} on the model hub has no {name}") from None
    except Exception as error:  # the hub client raises its own errors, its HTTP library's and the system's
        cause = " ".join(str(error.__cause__ or error).split())
        raise SetupError(f"cannot download {name} from {repo} on the model hub: {cause}") from None
