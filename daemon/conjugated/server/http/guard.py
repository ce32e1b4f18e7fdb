"""Who may use HTTP. Any page that a user opens can send requests to loopback, so that alone is no protection."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from conjugated_client.protocol.errors import Forbidden

from ...config import Config, is_local
from ...service.engine import Right

_OWN_NAMES = ("localhost", "127.0.0.1", "::1")


class NeedsToken(Forbidden):
    pass


class Guard:
    def __init__(self, config: Config) -> None:
        rights = {config.http.token: Right.ADMIN, config.http.read_token: Right.READ}
        self._tokens = {token.encode(): right for token, right in rights.items() if token}
        # Where ZeroMQ asks for keys, an open HTTP port would be the way around them.
        self._open = not self._tokens and not config.security.key and is_local(config.endpoint("http"))
        self._names = {*_OWN_NAMES, urlsplit(config.endpoint("http")).hostname}

    def right(self, headers: Headers) -> Right:
        host, origin = headers.get("host", ""), headers.get("origin")
        site = headers.get("sec-fetch-site", "none")
        # Browsers set the latter, and a proxy that rewrites Host leaves it true.
        if site not in ("none", "same-origin") or (site == "none" and origin and origin.partition("://")[2] != host):
            raise Forbidden("a page from another origin may not use this daemon")
        if self._open:
            # Otherwise a hostile site could point its own name at loopback, and be the same origin.
            if (
                host.lower().rpartition(":")[0 if host.rpartition(":")[2].isdecimal() else 2].strip("[]")
                not in self._names
            ):
                raise Forbidden("without a token, the daemon answers only as localhost or its own address")
            return Right.ADMIN
        given = headers.get("authorization", "").removeprefix("Bearer ").encode("latin-1")
        for token, right in self._tokens.items():
            if secrets.compare_digest(given, token):
                return right
        if not self._tokens:
            raise NeedsToken("beyond loopback, or beside keys, HTTP needs a token: set http.token or http.read_token")
        raise NeedsToken("send the daemon's token as 'Authorization: Bearer TOKEN'")
