"""`web`."""

from typing import Annotated
from urllib.parse import urlsplit

import typer

from cosmic.cli.access.forward import wait_for_interrupt
from cosmic.cli.login_flag import connect
from cosmic.cli.options import AsJson
from cosmic.cli.ui import browser, output

_BROWSER_START_S = 30


def web(
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the link.")] = False,
    as_json: AsJson = False,
) -> None:
    """Open the dashboard in a browser, signed in."""
    link = (router := connect()).web_link()
    output.print_json(link) if as_json else print(link["url"], flush=True)
    output.say("The link signs in one browser, within five minutes.")
    if link["fingerprint"]:
        output.say(f"A browser will warn of the certificate. Its SHA-256: {link['fingerprint']}")
    place = urlsplit(link["url"])
    if browser.is_there() and not no_browser:
        browser.open_privately(link["url"]).wait(_BROWSER_START_S)
    elif place.scheme == "http" and not router.current.transport.ssh_url:
        output.say(f"From another computer, first: ssh -L {place.port}:{place.netloc} THIS_MACHINE")
    if router.current.transport.ssh_url:
        output.say("It goes over ssh, for as long as this runs. Ctrl-C ends it.")
        wait_for_interrupt()
