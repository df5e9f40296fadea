"""A TLS connection to a shared daemon. Nothing is sent until its certificate has passed."""

from __future__ import annotations

import hashlib
import socket
import ssl
from urllib.parse import urlsplit

from cosmic.client.transport.logins import Login
from cosmic.protocol.errors import Disconnected, Unauthorized

CONNECT_TIMEOUT_S = 10
# A quiet connection that has died is noticed within a minute.
_KEEPALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPALIVE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


def connect(login: Login) -> socket.socket:
    address = urlsplit(login.url)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if login.fingerprint:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    else:
        context.load_default_certs()
    try:
        plain = socket.create_connection((address.hostname, address.port or 443), CONNECT_TIMEOUT_S)
        _tune(plain)
        secure = context.wrap_socket(plain, server_hostname=address.hostname)
    except ssl.SSLCertVerificationError as error:
        raise Unauthorized(
            f"The certificate of {login.url} is not trusted: {error.verify_message}. "
            "Log in with the --fingerprint that your admin gives you."
        ) from error
    except OSError as error:
        cause = "it does not speak TLS" if isinstance(error, ssl.SSLError) else error.strerror
        raise Disconnected(
            f"Cannot reach {login.url}: {cause or error}. Check the network and that its "
            "daemon runs. `cosmicac login` lists your logins."
        ) from error
    shown = hashlib.sha256(secure.getpeercert(binary_form=True) or b"").hexdigest()
    if login.fingerprint and shown != login.fingerprint:
        secure.close()
        raise Unauthorized(
            f"{login.url} shows the certificate {shown}, not the one that you pinned, so your key "
            "was not sent. If your admin has changed it, ask for a new `cosmicac login` line."
        )
    secure.settimeout(None)
    return secure


def _tune(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
