"""`login` and `logout`."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Annotated
from urllib.parse import urlsplit

import typer

from cosmic import __version__
from cosmic.cli.options import AsJson
from cosmic.cli.ui import output
from cosmic.client.client import Client
from cosmic.client.transport.daemon import Transport, route
from cosmic.client.transport.logins import ALL, ANY, PRIVATE, Login, SavedLogins, SshAddress
from cosmic.client.transport.ssh import connections
from cosmic.protocol.errors import NotFound, Unauthorized, Unavailable


def login(
    where: Annotated[
        str | None,
        typer.Argument(
            metavar="URL|NAME", help="ssh://[USER@]HOST, a daemon's address, or a saved login."
        ),
    ] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="The key that an admin gave you.")
    ] = None,
    fingerprint: Annotated[
        str | None,
        typer.Option(
            metavar="SHA256", help="The certificate's SHA-256, or `none` to trust its issuer."
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="What to save it as.")
    ] = None,
    install: Annotated[
        bool, typer.Option("--install", help="Over ssh: put this version into your home there.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Join a machine, as ssh://HOST or with a key; or switch to a saved login; or list them."""
    saved = SavedLogins.load()
    if key and not where:
        raise typer.BadParameter("write it like: cosmicac login URL --key KEY [--name NAME]")
    if name in (PRIVATE, ANY, ALL) or "/" in (name or ""):
        raise typer.BadParameter("a login's name has no /, and is not local, any or all.")
    existing = saved.logins.get(where or "")
    is_ssh = (where or "").startswith("ssh://")
    if install and not (is_ssh or (existing and existing.is_ssh)):
        raise typer.BadParameter("write it like: cosmicac login ssh://HOST --install")
    if where and (is_ssh or install):
        new = existing or Login.of(where, key or "")
        saved.current = name or _name_for(new, saved)
        _join_over_ssh(new, install, saved)
    elif where and key:
        new = _with_new_key(Login.of(where, key, fingerprint))
        client = Client(Transport(new))
        user = client.me()["name"]
        saved.current = name or f"{user}@{urlsplit(new.url).netloc}"
        saved.logins[saved.current] = new
    elif where:
        if "://" in where:
            raise typer.BadParameter(
                "a new login needs --key. Paste the whole line from your admin, or use ssh://HOST."
            )
        try:
            saved.current = saved.known(where)
        except NotFound as error:
            raise NotFound(f"{error} To add a machine: cosmicac login ssh://{where}") from error
        saved.leaves_private_out &= where != PRIVATE
    if where:
        saved.store()
        output.say(f"Now using {saved.current}.")
    if os.environ.get("COSMIC_URL"):
        output.say("COSMIC_URL is set, and overrides the saved logins.")
    urls = {PRIVATE: None, **{name: entry.url for name, entry in saved.logins.items()}}
    if as_json:
        output.print_json(
            [{"name": n, "url": url, "current": n == saved.current} for n, url in urls.items()]
        )
    elif not where:
        rows = [
            [("*" if n == saved.current else ""), n, url or "your private daemon"]
            for n, url in urls.items()
        ]
        print(output.table(["", "NAME", "ADDRESS"], rows))


def _with_new_key(invited: Login) -> Login:
    """Replace the key of a login line, which stays in the shell's history, with a new one."""
    import secrets

    key, (_, dot, fingerprint) = f"cosmic_{secrets.token_urlsafe(24)}", invited.key.partition(".")
    # If the first reply was lost, the retry is refused, but the new key already works.
    with suppress(Unauthorized):
        Transport(invited).call("PUT", route("me", "key"), {"key": key})
    return replace(invited, key=key + dot + fingerprint)


def logout(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="By default, the one in use.")
    ] = None,
) -> None:
    """Forget a saved login. Its jobs go on, and a key stays valid until an admin revokes it."""
    saved = SavedLogins.load()
    name = saved.known(name or saved.current)
    if gone := saved.logins.pop(name, None):
        if gone.is_ssh:
            connections.close(gone.url)
        output.say(f"Forgot {name}. Your jobs there go on.")
    elif saved.current != PRIVATE:
        saved.leaves_private_out = True
        output.say("Your private daemon is left out of your logins, until `cosmicac login local`.")
    saved.current = PRIVATE if saved.current == name else saved.current
    saved.store()
    aside = ", your private daemon" if saved.current == PRIVATE else ""
    output.say(f"Now using {saved.current}{aside}.")


def _name_for(new: Login, saved: SavedLogins) -> str:
    """Choose a name for an ssh login: its saved name, or else its host's name if that is free."""
    saved_names = (name for name, entry in saved.logins.items() if entry == new)
    host = SshAddress.of(new.url).host
    is_free = host not in (*saved.logins, PRIVATE, ANY, ALL)
    rest = new.url.removeprefix("ssh://")
    return next(saved_names, host if is_free else rest if rest != host else f"ssh-{host}")


def _join_over_ssh(new: Login, install: bool, saved: SavedLogins) -> None:
    if install:
        from cosmic.client.transport.ssh import install as installing

        output.say(f"Installing cosmicac {__version__} on {SshAddress.of(new.url).host}.")
        installing.install(new.url)
    client = Client(Transport(new))
    daemon = client.daemon()
    saved.logins[saved.current] = new
    try:
        client.images()
    except Unavailable as error:
        saved.store()
        # A fix such as a new group or PATH takes effect only in a new connection and daemon.
        connections.stop_daemon(new.url, daemon["pid"])
        connections.close(new.url)
        raise Unavailable(
            f"{saved.current} cannot run jobs yet. {error}\nThe login is saved. Once that is "
            f"mended there, run `cosmicac login {new.url}` again."
        ) from error


def ssh_bridge() -> None:
    """The far end of an ssh login. The client has ssh run this."""
    from cosmic.client.transport.ssh import bridge

    bridge.serve()
