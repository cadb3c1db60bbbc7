import pytest

from servers import serve_command


@pytest.fixture(scope="session")
def piper_url():
    """The default voice with a fixed seed, which stock clients cannot send: Whisper then hears the same each time."""
    with serve_command("--stage-overrides", '{"0": {"default_sampling_params": {"seed": 1}}}') as process:
        yield process.url
