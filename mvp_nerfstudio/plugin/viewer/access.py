"""Who may talk to the viewer: only its own page.

A browser lets any website open a socket to a port on the user's machine, and viser would send it the photos. Neither
viser nor nerfstudio has a setting or a class for the handshake, so here alone a library is wrapped.
"""

import ipaddress
import os
import re
import socket
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import websockets.server
from websockets.datastructures import Headers
from websockets.legacy.server import WebSocketServerProtocol, serve

# The names, between commas, by which the user reaches the viewer if they are not this machine's own: a proxy's, say.
HOSTS_VARIABLE = "MVP_VIEWER_HOSTS"
# Names that no website can point at the viewer. The second are those of viser's relay, for a share link.
SAFE_ENDINGS = ".localhost", ".share.viser.studio"
# viser joins a request's path to its folder unchecked, so one with .. in it would be given any file.
PAGE_FILE = re.compile(r"/|(/[\w-][\w.-]*)+")

Response = tuple[HTTPStatus, dict[str, str], bytes]


def _name(address: str) -> str:
    """Of a host and its port. Any port will do, because a forwarded one has another number."""
    try:
        return urlsplit(f"//{address}").hostname or ""
    except ValueError:
        return ""


def _is_ours(name: str, listening_on: str) -> bool:
    """A website can point its own name at this machine, and is then of one origin with the viewer."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        machine = socket.gethostname().lower()
        own = "localhost", listening_on.lower(), machine, machine.split(".")[0], f"{machine}.local"
        return name in own or name.endswith(SAFE_ENDINGS)
    return True


def objection(path: str, headers: Headers, listening_on: str) -> Response | None:
    """The answer to a request that viser must not see."""
    host, origin = (",".join(headers.get_all(name)).lower() for name in ("Host", "Origin"))
    origin_host = origin.partition("://")[2]
    named = {_name(name.strip()) for name in os.environ.get(HOSTS_VARIABLE, "").split(",")} - {""}
    if _name(host) not in named and not _is_ours(_name(host), listening_on):
        advice = (
            f"The viewer does not answer to this name. If it is yours, start the viewer with it in {HOSTS_VARIABLE}."
        )
        return HTTPStatus.FORBIDDEN, {}, advice.encode()
    if "Upgrade" in headers and origin_host != host and _name(origin_host) not in named:
        return HTTPStatus.FORBIDDEN, {}, b"Only the viewer's own page may connect."
    if "?" in path:
        # A query can send the page to another server, whose scripts it would run as its own.
        return HTTPStatus.FOUND, {"Location": "./"}, b""
    if not PAGE_FILE.fullmatch(path):
        return HTTPStatus.NOT_FOUND, {}, b"404"
    return None


class _Guarded(WebSocketServerProtocol):
    async def process_request(self, path: str, request_headers: Headers) -> Any:
        return objection(path, request_headers, self._host or "") or await super().process_request(
            path, request_headers
        )


def _serve(handler: Any, *arguments: Any, **options: Any) -> Any:
    if getattr(handler, "__module__", "").startswith("viser."):
        options["create_protocol"] = _Guarded
    return serve(handler, *arguments, **options)


def admit_only_the_own_page() -> None:
    """For every viser server that this process starts from now on."""
    websockets.server.serve = _serve  # type: ignore[attr-defined]
