"""Downloads from the model hub, which caches them and shows their progress."""

from pathlib import Path

from talkwire_engine.errors import SetupError


def download(repo: str, names: list[str]) -> Path:
    """Fetch files of a repository, and return the folder that holds them."""
    from huggingface_hub import hf_hub_download  # slow to import, and a local model needs none of it

    for name in names:
        try:
            path = Path(hf_hub_download(repo, name))
        except Exception as error:  # the hub client raises its own errors, its HTTP library's and the system's
            cause = " ".join(str(error.__cause__ or error).split())
            raise SetupError(f"cannot download {name} from {repo} on the model hub: {cause}") from None
    return path.parents[name.count("/")]
