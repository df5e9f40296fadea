"""Which daemon to talk to: the environment's, the saved login's, this job's, or the private one."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict, dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

from cosmic import paths
from cosmic.protocol.errors import Invalid, NotFound

PRIVATE, ANY, ALL = "local", "any", "all"
FROM_INSIDE = "http://job"
"""The address of the daemon for code in one of its jobs."""


class SshAddress(NamedTuple):
    host: str
    user: str | None
    port: str | None

    @staticmethod
    def of(url: str) -> SshAddress:
        host = r"\w[\w.-]*|\[[\w:.%]+\]"
        if not (
            match := re.fullmatch(rf"ssh://(?:(\w[\w.@\\-]*)@)?({host})(?::(\d{{1,5}}))?", url)
        ):
            raise Invalid("Write it like ssh://box or ssh://ada@gpu.example:2222, with no path.")
        return SshAddress(match[2].strip("[]"), match[1], match[3])

    def arguments(self) -> list[str]:
        """Return the arguments that make ssh connect to this address."""
        user, port = ["-l", self.user] if self.user else [], ["-p", self.port] if self.port else []
        return [*user, *port, "--", self.host]


@dataclass(frozen=True)
class Login:
    """A daemon's address, with the key for it."""

    url: str
    key: str = field(repr=False)
    fingerprint: str | None = None
    """The certificate's SHA-256. With none, the system's certificate authorities decide."""

    @property
    def is_ssh(self) -> bool:
        return self.url.startswith("ssh://")

    @staticmethod
    def of(url: str, key: str, fingerprint: str | None = None) -> Login:
        """Validate and normalise an address, key and fingerprint as the user gave them."""
        url = (url if "://" in url else f"https://{url}").strip().rstrip("/").removesuffix("/v1")
        if url.startswith("ssh:"):
            SshAddress.of(url)
            if key:
                raise Invalid("An ssh login takes no key. Leave out --key, or COSMIC_API_KEY.")
            return Login(url, "")
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme == "https" and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or re.search(r"[@?#\s]", url):
            raise Invalid("The daemon's address should be like https://gpu.example:7443.")
        if not re.fullmatch(r"[\w.-]+", key.strip(), re.ASCII):
            raise Invalid(
                "Give the key just as `cosmicac users add` printed it, in --key or COSMIC_API_KEY."
            )
        pin = (
            (fingerprint or key.strip().partition(".")[2])
            .lower()
            .removeprefix("sha256:")
            .replace(":", "")
        )
        if pin and pin != "none" and not re.fullmatch("[0-9a-f]{64}", pin):
            raise Invalid("The key or the fingerprint is cut short. Copy the whole line again.")
        return Login(url, key.strip(), None if pin in ("", "none") else pin)


@dataclass
class SavedLogins:
    """The saved logins, and which of them is current."""

    logins: dict[str, Login]
    current: str = PRIVATE
    leaves_private_out: bool = False

    @staticmethod
    def load() -> SavedLogins:
        file = paths.logins_file()
        try:
            stored = json.loads(file.read_bytes())
            logins = {name: Login(**fields) for name, fields in stored["logins"].items()}
            current = stored["current"] if stored["current"] in logins else PRIVATE
            return SavedLogins(logins, current, bool(stored.get("leaves_private_out")))
        except FileNotFoundError:
            return SavedLogins({})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Invalid(f"{file} is damaged. Remove it, and log in again.") from error

    def store(self) -> None:
        file = paths.logins_file()
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_name(f".{file.name}.{os.getpid()}")
        partial.touch(0o600)
        partial.write_text(json.dumps({"version": 1, **asdict(self)}, indent=2))
        partial.replace(file)

    def known(self, name: str) -> str:
        """Return the name, or raise `NotFound` if no login has it."""
        if name != PRIVATE and name not in self.logins:
            raise NotFound(
                f"No login is named {name!r}. There are: {', '.join([PRIVATE, *self.logins])}."
            )
        return name

    def in_use(self) -> list[str]:
        """Return the names of the logins in use, the current one first.

        A machine that has never run a daemon, such as a laptop, does not count the private one.
        """
        has_run = os.path.exists(paths.state_dir() / "store.db")
        private = [PRIVATE] if has_run and not self.leaves_private_out else []
        return list(dict.fromkeys([self.current, *private, *self.logins]))

    def login(self, name: str) -> Login | None:
        """Return the login of this name, or None for the private daemon outside a job."""
        if self.known(name) == PRIVATE and paths.JOB_KEY.exists():
            return Login(FROM_INSIDE, paths.JOB_KEY.read_text())
        return self.logins.get(name)


def current_login(url: str | None = None, key: str | None = None) -> Login | None:
    """Return the login to use, or None for the private daemon.

    The arguments come first, then the environment, and then the saved logins.
    """
    url, key = url or os.environ.get("COSMIC_URL"), key or os.environ.get("COSMIC_API_KEY")
    fingerprint = os.environ.get("COSMIC_FINGERPRINT")
    # A saved key goes only to the address that it was saved for.
    if url:
        return Login.of(url, key or "", fingerprint)
    saved = SavedLogins.load()
    login = saved.logins.get(saved.current)
    if login and key:
        return Login.of(login.url, key, fingerprint or login.fingerprint)
    if key:
        raise Invalid("COSMIC_API_KEY is set, but not COSMIC_URL. Set both, or neither.")
    return saved.login(saved.current)
