import pytest
from interop.calls import SEEDED

from servers import serve_command


@pytest.fixture(scope="session")
def piper_url():
    """The default voice, with a fixed seed."""
    with serve_command(*SEEDED) as process:
        yield process.url
