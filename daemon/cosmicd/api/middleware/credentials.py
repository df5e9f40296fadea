"""Authentication of requests over TCP, by an API key or a browser's session."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from cosmic.protocol.errors import Forbidden, Unauthorized
from cosmicd.assembly import Daemon
from cosmicd.model.accounts import LOCAL, User
from cosmicd.model.job import Job

OWNER = User(LOCAL, admin=True)


@dataclass(frozen=True)
class Identity:
    """An authenticated user, and the ids of the key and session that they came in with."""

    user: User
    key_id: str | None = None
    session: str | None = None
    job: Job | None = None
    """The job whose code is calling, if the request came from inside one."""


def address(connection: HTTPConnection) -> str:
    return connection.client.host if connection.client else ""


def cookie_name(daemon: Daemon) -> str:
    return f"cosmicac-{daemon.store.installation}"


def bearer(connection: HTTPConnection) -> str:
    """Return the bearer token of the Authorization header, or "" if there is none."""
    scheme, _, key = connection.headers.get("authorization", "").partition(" ")
    return key if scheme.lower() == "bearer" else ""


def check_origin(connection: HTTPConnection, daemon: Daemon) -> None:
    """Refuse a browser's cross-site request, if it changes something or opens a websocket."""
    if connection.scope.get("method") in ("GET", "HEAD"):
        return
    allowed_origins = {
        f"{scheme}://{connection.headers.get('host')}" for scheme in ("http", "https")
    }
    if endpoint := daemon.users.endpoint:
        allowed_origins.add(f"https://{urlsplit(endpoint.url).netloc}")
    if connection.headers.get("origin") not in allowed_origins:
        raise Forbidden("This request comes from another site than the dashboard's.")


def identify(connection: HTTPConnection, daemon: Daemon, on_loopback: bool) -> Identity:
    """Authenticate a request by its bearer key, or else by its session cookie and proof."""
    key, cookie = bearer(connection), connection.cookies.get(cookie_name(daemon))
    if key or not cookie:
        with daemon.failed_logins.trying(address(connection), key):
            stored_key = daemon.users.key(key)
        return Identity(daemon.store.accounts.users[stored_key.user], stored_key.id)
    check_origin(connection, daemon)
    proof = connection.headers.get("cosmic-proof") or connection.query_params.get("proof", "")
    with daemon.failed_logins.trying(address(connection), f"{cookie} {proof}"):
        session = daemon.sessions.find(cookie, proof)
    if session.user != LOCAL:
        return Identity(daemon.store.accounts.users[session.user], session.key_id, session.id)
    if not on_loopback:
        raise Unauthorized("The daemon's own user signs in only on its machine.")
    return Identity(OWNER, None, session.id)
