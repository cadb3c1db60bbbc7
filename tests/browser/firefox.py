"""Drives the system's own Firefox by WebDriver BiDi. Playwright needs a Firefox of its own build."""

import asyncio
import itertools
import json
import os
import shutil
import signal
import subprocess
from contextlib import asynccontextmanager, contextmanager

from browsing import PLAIN_HOST
from websockets.asyncio.client import connect

from servers import PATIENCE_SECONDS, until

ENTER = "\ue006"  # WebDriver's name for that key
FROZEN_SECONDS = 40
PREFERENCES = {
    "network.dns.forceResolve": "127.0.0.1",  # for every name, so that nothing leaves the machine
    "network.dns.localDomains": PLAIN_HOST,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "dom.security.https_first": False,
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}


class FrozenError(Exception):
    """Firefox has stopped answering its driver."""


class Firefox:
    """One tab, used with a real pointer and real keys. It accepts every question that the page asks."""

    def __init__(self, socket, downloads):
        self._socket, self._ids = socket, itertools.count()
        self.downloads, self.errors = downloads, []

    async def start(self):
        await self.call("session.new", capabilities={"alwaysMatch": {"unhandledPromptBehavior": "accept"}})
        await self.call("session.subscribe", events=["log.entryAdded"])
        self.tab = (await self.call("browsingContext.create", type="tab"))["context"]

    async def call(self, method, **params):
        command = {"id": next(self._ids), "method": method, "params": params}
        await self._socket.send(json.dumps(command))
        while (message := await self._receive(method)).get("id") != command["id"]:
            if message["params"].get("level") == "error" and message["params"]["source"].get("context") == self.tab:
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    async def visit(self, url):
        await self.call("browsingContext.navigate", context=self.tab, url=url, wait="complete")
        await self.until_shown("#connection.up")

    async def reload(self):
        await self.call("browsingContext.reload", context=self.tab, wait="complete")
        await self.until_shown("#connection.up")

    async def evaluate(self, expression):
        target = {"context": self.tab}
        reply = await self.call("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert reply["type"] == "success", reply
        return reply["result"].get("value")

    async def until_shown(self, selector, text=""):
        """Wait for an element that holds `text`."""
        found = f"document.querySelector({json.dumps(selector)})?.textContent.includes({json.dumps(text)})"
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not await self.evaluate(found):
                await asyncio.sleep(0.1)

    async def click(self, selector):
        await self.until_shown(f"{selector}:not(:disabled)")
        await self.evaluate(f"document.querySelector({json.dumps(selector)}).scrollIntoView({{ block: 'center' }})")
        origin = {"type": "element", "element": await self._element(selector)}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        await self._act("pointer", [move, *({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))])

    async def type(self, keys):
        await self._act("key", [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])

    async def choose_file(self, selector, path):
        await self.call("input.setFiles", context=self.tab, element=await self._element(selector), files=[str(path)])

    async def _receive(self, method):
        try:
            return json.loads(await asyncio.wait_for(self._socket.recv(), FROZEN_SECONDS))
        except TimeoutError:
            raise FrozenError(f"Firefox did not answer {method}") from None

    async def _element(self, selector):
        locator = {"type": "css", "value": selector}
        nodes = (await self.call("browsingContext.locateNodes", context=self.tab, locator=locator))["nodes"]
        return {"sharedId": nodes[0]["sharedId"]}

    async def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        await self.call("input.performActions", context=self.tab, actions=[source])
        await self.call("input.releaseActions", context=self.tab)


@contextmanager
def _running(command, environment):
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, start_new_session=True, **silent) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)  # a frozen tab would not notice that its browser has gone


@asynccontextmanager
async def _silent_speakers(folder):
    """Yields an environment that leads to them. With no sound device, Firefox never starts its audio clock."""
    assert shutil.which("pulseaudio"), "install pulseaudio"
    socket = folder / "sound"
    environment = os.environ | {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder), "PULSE_SERVER": f"unix:{socket}"}
    modules = ["module-null-sink norewinds=1", f"module-native-protocol-unix socket={socket} auth-anonymous=1"]
    command = ["pulseaudio", "-n", "--exit-idle-time=-1", "--disable-shm", *(f"--load={each}" for each in modules)]
    with _running(command, environment):
        await until(socket.exists)
        yield environment


@asynccontextmanager
async def _tab_of(folder):
    address = folder / "WebDriverBiDiServer.json"
    await until(lambda: address.exists() and address.read_text().rstrip().endswith("}"))
    url = "ws://{ws_host}:{ws_port}/session".format(**json.loads(address.read_text()))
    async with connect(url, max_size=None, proxy=None, ping_interval=None, open_timeout=PATIENCE_SECONDS) as socket:
        tab = Firefox(socket, folder)
        await tab.start()
        yield tab


@asynccontextmanager
async def firefox(folder):
    """Yields a tab. Its profile and its downloads are in `folder`."""
    path = os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    assert path, "install firefox-esr, or set FIREFOX to its path"
    preferences = PREFERENCES | {"browser.download.dir": str(folder)}
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()]
    (folder / "user.js").write_text("".join(lines))
    command = [path, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", "0"]
    async with _silent_speakers(folder) as environment:
        with _running(command, environment):
            async with _tab_of(folder) as tab:
                yield tab
