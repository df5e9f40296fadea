"""Signing browsers in, by a one-time link or by a key."""

import re
import secrets
import time

from cosmic.protocol.errors import Unauthorized
from cosmicd.model.accounts import Session
from cosmicd.store.accounts import Accounts

LINK_S = 300
SESSION_S = 7 * 86400


def _key_in(text: str) -> str:
    """Extract the key from `text`, since people paste their whole login line."""
    keys = re.findall(r"(?<![^\s='\"])cosmic_[\w-]+", text, re.ASCII)
    return keys[-1] if keys else ""


class Sessions:
    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._links: dict[str, tuple[float, str, str | None]] = {}

    def make_link(self, user: str, key_id: str | None) -> str:
        """Return a token that signs one browser in as `user`."""
        now, token = time.time(), secrets.token_urlsafe(24)
        self._links = {
            link_token: link for link_token, link in self._links.items() if link[0] > now
        }
        self._links[token] = now + LINK_S, user, key_id
        return token

    def begin(self, link: str | None, key: str | None) -> tuple[str, str]:
        """Begin a session from a link or a key, and return its cookie and its proof.

        The page keeps the proof in its own storage. A cookie alone would not be safe: a browser
        sends its cookies to every port of a host, and so to any job that is forwarded there.
        """
        key_id: str | None
        if link is not None:
            expires_at, user, key_id = self._links.pop(link, (0, "", None))
            revoked = key_id and key_id not in (
                user_key.id for user_key in self._accounts.keys_of(user)
            )
            if expires_at < time.time() or revoked:
                raise Unauthorized("This link has been used, or has expired. Run `cosmicac web`.")
        elif stored_key := self._accounts.find_key(_key_in(key or "")):
            user, key_id = stored_key.user, stored_key.id
        else:
            raise Unauthorized("That key is wrong or revoked. It is the --key of your login line.")
        cookie, proof = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self._accounts.add_session(f"{cookie} {proof}", user, key_id, time.time() + SESSION_S)
        return cookie, proof

    def find(self, cookie: str, proof: str) -> Session:
        if session := self._accounts.find_session(f"{cookie} {proof}"):
            return session
        raise Unauthorized("You are not signed in. Run `cosmicac web`, or give your key.")
