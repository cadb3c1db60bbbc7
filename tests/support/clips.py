"""Clips in the forms that people have, and a web server of the test's own to fetch them from."""

import io
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np

from fakes import INFO
from talkwire.voices import clips
from tiny_qwen import clip_samples


def encoded(container, codec, rate=48_000, layout="stereo", seconds=2, scale=1, hiss=0):
    """`scale` may be a number for each channel."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        if codec == "wmav2":
            stream.bit_rate = 128_000  # it has no default
        channels = np.tile(clip_samples(seconds, rate=rate), (stream.layout.nb_channels, 1))
        channels = channels * np.reshape(scale, (-1, 1)) + hiss * np.random.default_rng(0).normal(size=channels.shape)
        frame = av.AudioFrame.from_ndarray(channels.astype(np.float32), "fltp", layout)
        frame.sample_rate = rate
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@contextmanager
def web_server(pages):
    """`pages` maps a path to its body, or to a string to redirect to. Yields the base URL and the paths asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            page = pages.get(self.path)
            self.send_response(404 if page is None else 302 if isinstance(page, str) else 200)
            if isinstance(page, str):
                self.send_header("Location", page)
            self.end_headers()
            self.wfile.write(page if isinstance(page, bytes) else b"")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *arguments: None  # a client may hang up on a large page
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def decoded(data, verbatim):
    """A clip's samples as Qwen3-TTS gets them."""
    return clips.clip_samples(data, replace(INFO, clip_rate=24_000, clip_silence_seconds=0.3), verbatim)[0]
