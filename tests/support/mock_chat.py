"""A small OpenAI-style chat server on loopback. It answers "You said: " and the last message, a word at a time.

A message that is one of the words below makes it misbehave in that way.
"""

import json
import re
import select
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "mock-chat"
ENDLESS = "endless"  # it goes on until the client leaves
PAUSE = "pause"  # a first sentence, and the second once `resume` is set
CUT = "cut"  # it runs into its token limit
BREAK = "break"  # the connection closes mid-reply
ERROR_EVENT, GARBAGE, HUGE = "error event", "garbage", "huge"
NEW_NAME = "new name"  # it refuses max_tokens, as OpenAI's reasoning models do
EVENT = "event "  # and JSON, which it sends before it ends the stream
STATUS = "status "  # and a number, with which it answers


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200 if self.path in ("/v1/models", "/health") else 404, {"data": [{"id": MODEL}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body | {"authorization": self.headers["Authorization"]})
        said = body["messages"][-1]["content"]
        if self.path != "/v1/chat/completions":
            return self._answer(404, {})
        if said == NEW_NAME and "max_tokens" in body:
            problem = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
            return self._answer(400, {"error": {"message": problem}})
        if said.startswith(STATUS):
            return self._answer(int(said.removeprefix(STATUS)), {"error": {"message": "the mock's own cause"}})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.server.replying.add(self)
        try:
            self._reply(said)
        except OSError:
            self.server.abandoned.set()
        finally:
            self.server.replying.remove(self)

    def _reply(self, said):
        self._event({"choices": [{"delta": {"role": "assistant", "content": None}}]})
        if said.startswith(EVENT) and said.endswith("}"):
            self._event(json.loads(said.removeprefix(EVENT)))
            self.wfile.write(b"data: [DONE]\n\n")
            return
        self._say(f"You said: {said}" + ". " * (said in (ENDLESS, PAUSE, BREAK)))
        while said == ENDLESS:
            self._say("This goes on and on. ", seconds=max(self.server.seconds_a_word, 0.01))
        if said == PAUSE:
            while not self.server.resume.is_set():
                self._wait(0.01)
            self._say("That is all.")
        if said == ERROR_EVENT:
            self._event({"error": {"message": "the mock's own cause"}})
        elif said in (GARBAGE, HUGE):
            self.wfile.write(b"data: " + (b"{]\n\n" if said == GARBAGE else b"x" * (8 << 20)))
        elif said != BREAK:
            self._event({"choices": [{"delta": {}, "finish_reason": "length" if said == CUT else "stop"}]})
            self.wfile.write(b': a comment\r\n\r\ndata: {"choices": [], "usage": {}}\r\n\r\ndata: [DONE]\n\n')

    def _say(self, text, seconds=None):
        for word in re.findall(r" *[^ ]+| +", text):
            self._event({"choices": [{"delta": {"content": word}, "finish_reason": None}]})
            self._wait(seconds or self.server.seconds_a_word)

    def _wait(self, seconds):
        if select.select([self.connection], [], [], seconds)[0]:
            raise ConnectionResetError

    def _event(self, event):
        self.wfile.write(f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode())

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def mock_chat(seconds_a_word=0.0, port=0):
    """Yields the server: its `url`, its `requests`, those still `replying`, and events `resume` and `abandoned`."""
    with ThreadingHTTPServer(("127.0.0.1", port), _Handler) as server:
        server.url, server.seconds_a_word = f"http://127.0.0.1:{server.server_port}/v1", seconds_a_word
        server.requests, server.resume, server.abandoned = [], threading.Event(), threading.Event()
        server.replying = set()
        server.handle_error = lambda *arguments: None  # a client may leave in the middle of its request
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
