"""Who may use HTTP.

Any page that a user opens can send requests to loopback, so listening only there is no protection. A request from
another origin's page is therefore always refused. Beyond that, a caller needs a token, unless the daemon is *open*:
it listens on loopback, and has neither tokens nor keys.
"""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from conjugated_client.protocol.errors import Forbidden

from ...config import Config, is_local
from ...service.engine import Right

_OWN_NAMES = ("localhost", "127.0.0.1", "::1")


class NeedsToken(Forbidden):
    """The token is missing or wrong, which HTTP answers with 401 and not 403."""


class Guard:
    """Decides a request's right from its headers."""

    def __init__(self, config: Config) -> None:
        rights = {config.http.token: Right.ADMIN, config.http.read_token: Right.READ}
        self._tokens = {token.encode(): right for token, right in rights.items() if token}
        # Where ZeroMQ asks for keys, an open HTTP port would be the way around them.
        self._open = not self._tokens and not config.security.key and is_local(config.endpoint("http"))
        self._names = {*_OWN_NAMES, urlsplit(config.endpoint("http")).hostname}

    def right(self, headers: Headers) -> Right:
        """The caller's right. Raises `Forbidden` if it has none."""
        if _is_cross_origin(headers):
            raise Forbidden("a page from another origin may not use this daemon")
        if not self._open:
            return self._right_of_token(headers)
        # Otherwise a hostile site could point its own name at loopback, and be the same origin (DNS rebinding).
        if _host_name(headers.get("host", "")) not in self._names:
            raise Forbidden("without a token, the daemon answers only as localhost or its own address")
        return Right.ADMIN

    def _right_of_token(self, headers: Headers) -> Right:
        given = headers.get("authorization", "").removeprefix("Bearer ").encode("latin-1")
        for token, right in self._tokens.items():
            if secrets.compare_digest(given, token):  # Its time does not tell how much of a guess was right.
                return right
        if not self._tokens:
            raise NeedsToken("beyond loopback, or beside keys, HTTP needs a token: set http.token or http.read_token")
        raise NeedsToken("send the daemon's token as 'Authorization: Bearer TOKEN'")


def _is_cross_origin(headers: Headers) -> bool:
    """Whether a browser sent the request for a page of another origin."""
    # Sec-Fetch-Site decides where a browser has set it, since it stays true behind a proxy that rewrites Host.
    site = headers.get("sec-fetch-site", "none")
    if site != "none":
        return site != "same-origin"
    origin = headers.get("origin")
    if not origin:
        return False
    _, _, origin_host = origin.partition("://")
    return origin_host != headers.get("host", "")


def _host_name(host: str) -> str:
    """A Host header's name or address, without its port or the brackets of IPv6."""
    before_colon, _, after_colon = host.lower().rpartition(":")
    name = before_colon if after_colon.isdecimal() else after_colon
    return name.strip("[]")
