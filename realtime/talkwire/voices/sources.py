"""Gets the bytes that a `ref_audio` names, without letting a client reach what the server alone can."""

import asyncio
import base64
import io
import ipaddress
import re
import socket
import ssl
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import url2pathname

import httpx

from talkwire.limits import MAX_CLIP_BYTES
from talkwire_engine.errors import Code, TurnError, quoted

FETCH_SECONDS = 15
MAX_REDIRECTS = 5
# IPv6 ranges whose last 32 bits are an IPv4 address that the packet really goes to.
_CARRY_IPV4 = [ipaddress.ip_network(network) for network in ("::/96", "::ffff:0:0/96", "64:ff9b::/96")]
_BASE64_HEADER = re.compile("data:[^,]{0,1000};base64,", re.IGNORECASE)
_STRETCH = re.compile(".{1,32768}[^%]{0,2}", re.DOTALL)  # it never ends inside an escape such as %2B
_NOT_BASE64 = "is a data: URI that does not hold base64"


@dataclass(frozen=True)
class Sources:
    """Reads the clip that a URI names, from the places that the operator allows."""

    local_path: Path | None = None  # `file:` URIs may name what is inside this folder
    domains: tuple[str, ...] = ()  # if any are named, URLs may reach these alone, public or not

    async def read(self, source: str | bytes) -> bytes:
        if isinstance(source, bytes):
            return _within_limit(source)
        scheme = source[:6].partition(":")[0].lower()
        if scheme == "data":
            return _within_limit(await asyncio.to_thread(_from_data_uri, source))
        if scheme == "file":
            return _within_limit(await asyncio.to_thread(self._from_file, source))
        if scheme not in ("http", "https"):
            raise _bad("must be an http(s): URL, a data: URI or a file: URI")
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                return await self._fetch(httpx.URL(source))
        except TimeoutError:
            raise _bad(f"could not be fetched within {FETCH_SECONDS} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, OverflowError) as error:
            raise _bad(f"could not be fetched: {str(error)[:200] or type(error).__name__}") from None

    def _from_file(self, uri: str) -> bytes:
        if not self.local_path:
            raise _bad("names a file, which needs the server's --allowed-local-media-path")
        try:
            parts = urlsplit(uri)
            path = Path(url2pathname(parts.path)).resolve()
            if parts.netloc not in ("", "localhost") or not path.is_relative_to(self.local_path.resolve()):
                raise _bad("names a file outside the server's --allowed-local-media-path")
            if not path.is_file():  # a pipe or a device would never end
                raise _bad("names no file")
            with path.open("rb") as file:
                return file.read(MAX_CLIP_BYTES + 1)
        except (OSError, ValueError, RuntimeError) as error:
            raise _bad(f"could not be read: {getattr(error, 'strerror', error)}") from None

    async def _fetch(self, url: httpx.URL) -> bytes:
        for _ in range(MAX_REDIRECTS + 1):
            # A client for each hop: connections are pooled by address, and a certificate holds for one name.
            async with httpx.AsyncClient(verify=await asyncio.to_thread(_tls), trust_env=False, timeout=None) as client:
                response = await self._get(client, url)
                if response.has_redirect_location:
                    url = url.join(response.headers["location"])
                    continue
                if not response.is_success:
                    raise _bad(f"could not be fetched: the server there answered {response.status_code}")
                body = bytearray()
                async for part in response.aiter_raw():
                    body += part
                    _within_limit(body)
                return bytes(body)
        raise _bad("redirects too often")

    async def _get(self, client: httpx.AsyncClient, url: httpx.URL) -> httpx.Response:
        if url.scheme not in ("http", "https") or not url.host:
            raise _bad("leads to something that is not an http(s): URL")
        if self.domains and url.host not in (domain.lower() for domain in self.domains):
            raise _bad(f"is on {quoted(url.host)}, which is not among the server's --allowed-media-domains")
        host = url.raw_host.decode()
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        addresses = [str(entry[4][0]) for entry in found]
        if not (self.domains or all(map(is_public, addresses))):
            raise _bad("is not at a public address; the server's --allowed-media-domains can allow its host")
        # The connection goes to an address that was checked, since a second look-up could give another.
        headers = {"Host": url.netloc.decode(), "Accept-Encoding": "identity"}
        while True:
            pinned = url.copy_with(host=addresses.pop(0))
            request = client.build_request("GET", pinned, headers=headers, extensions={"sni_hostname": host})
            try:
                return await client.send(request, stream=True)
            except httpx.ConnectError:
                if not addresses:
                    raise


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if any(address in network for network in _CARRY_IPV4):
            return is_public(str(ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)))
        if address not in ipaddress.ip_network("2000::/3") or address.sixtofour or address.teredo:
            return False
    return address.is_global and not address.is_multicast


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _from_data_uri(uri: str) -> bytes:
    """Decode a stretch at a time. In one call it would keep the GIL, and so the event loop, for up to 100 ms."""
    if not (header := _BASE64_HEADER.match(uri)):
        raise _bad(_NOT_BASE64)
    clip, rest = io.BytesIO(), b""
    try:
        for stretch in _STRETCH.finditer(uri, header.end()):
            encoded = rest + b"".join(unquote_to_bytes(stretch[0]).split())
            whole = len(encoded.rstrip(b"=")) // 4 * 4
            clip.write(base64.b64decode(encoded[:whole], b"-_", validate=True))
            rest = encoded[whole : whole + 4]
        clip.write(base64.b64decode(rest + b"==", b"-_"))
    except ValueError:
        raise _bad(_NOT_BASE64) from None
    return clip.getvalue()


def _within_limit(data: bytes | bytearray) -> bytes:
    if len(data) > MAX_CLIP_BYTES:
        raise _bad(f"is over {MAX_CLIP_BYTES >> 20} MiB", "too_large")
    return data  # type: ignore[return-value]


def _bad(problem: str, code: Code = "invalid_request") -> TurnError:
    return TurnError(f"ref_audio {problem}", code, "ref_audio")
