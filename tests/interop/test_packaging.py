"""A wheel and a git URL, each installed far from the checkout, with none of the test tools or torch beside it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import servers
from talkwire.check.hearing import plain_words, transcribe

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """An empty environment, beside a repository of the working tree and a wheel of it."""
    folder = tmp_path_factory.mktemp("elsewhere")
    shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "node_modules"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *command, cwd=folder / "source")
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    run("env/bin/pip", "wheel", "--no-deps", "./source", cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_serves_speech_and_the_page(elsewhere, source, monkeypatch):
    target = next(elsewhere.glob("*.whl")) if source == "wheel" else f"git+file://{elsewhere}/source"
    run("env/bin/pip", "uninstall", "--yes", "talkwire", cwd=elsewhere)
    run("env/bin/pip", "install", "--no-compile", target, cwd=elsewhere)
    assert "torch" not in run("env/bin/pip", "list", cwd=elsewhere)
    monkeypatch.chdir(elsewhere / "env")
    monkeypatch.setattr(servers, "TALKWIRE", [elsewhere / "env/bin/talkwire"])
    with servers.serve_command() as server, httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http:
        pcm = http.post("/v1/audio/speech", json={"input": "It costs $4 today.", "response_format": "pcm"}).content
        assert re.search("<title>.*talkwire", http.get("/").text)
        for file in (ROOT / "web").rglob("*.[cj]s*"):
            assert http.get(f"/static/{file.relative_to(ROOT / 'web')}").content == file.read_bytes()
    assert {"costs", "today"} <= set(plain_words(transcribe(pcm)))
