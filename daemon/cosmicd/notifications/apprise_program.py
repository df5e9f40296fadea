"""A program that sends one message through Apprise. It reads its request on stdin, as JSON.

It is a process of its own so that the daemon never loads Apprise, can kill a send that hangs, and
can confine a remote user's URL. It imports nothing of cosmicd.
"""

import ipaddress
import json
import logging
import os
import socket
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import apprise

_LOCAL_SCHEMES = "blink1 dbus glib gnome kde macosx qt swiftdialog syslog windows".split()  # noqa: SIM905
"""The services that act on the machine that sends to them."""
_RUNS_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork")
_PUBLIC_FILES = (
    *(sysconfig.get_path("stdlib") + os.sep, os.path.dirname(apprise.__path__[0]) + os.sep),
    *("/usr/share/zoneinfo/", "/etc/mime.types"),
)


class _Probe(socket.socket):
    """A socket that only asks the kernel for a route, and sends nothing."""


class Confinement:
    """An audit hook that keeps this process from the machine's files, programs and services.

    It judges each address as it is connected to, so a redirect or a DNS name gains nothing.
    """

    def __init__(self, networks: Sequence[str]) -> None:
        self._networks = [ipaddress.ip_network(network) for network in networks]
        self.refusal: str | None = None

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("socket.connect", "socket.sendto") and not isinstance(arguments[0], _Probe):
            if not self._may_reach(arguments[1]):
                self.refuse(
                    "it leads to the daemon's own machine or to a private network. An admin can "
                    "allow that address, with notify_networks in daemon.toml"
                )
        elif event == "open" and not isinstance(arguments[0], int):
            path = os.path.realpath(os.fsdecode(arguments[0]))
            is_module = path.endswith((".py", ".pyc"))
            if not (path.startswith(_PUBLIC_FILES) or (is_module and _opened_by_import())):
                self.refuse("it names a file on the daemon's machine. Leave that out")
        elif event in _RUNS_PROGRAM or event.startswith("syslog."):
            self.refuse("it would act on the daemon's machine")

    def refuse(self, why: str) -> None:
        self.refusal = self.refusal or f"The URL is refused: {why}."
        raise PermissionError(self.refusal)

    def _may_reach(self, destination: Any) -> bool:
        try:
            address = ipaddress.ip_address(destination[0])
        except ValueError:
            return False
        address = getattr(address, "ipv4_mapped", None) or address
        allowing = [network for network in self._networks if address in network]
        if any(network.num_addresses == 1 for network in allowing):
            return True
        if address.is_loopback or address.is_unspecified or address.is_multicast:
            return False
        return bool(allowing or address.is_global) and not _is_own(address)


def _opened_by_import() -> bool:
    """Return whether an import opened the file. Frame 1 is the audit hook, and 2 the opener."""
    return sys._getframe(2).f_code.co_filename.startswith("<frozen importlib")


def _is_own(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with suppress(OSError), _Probe(family, socket.SOCK_DGRAM) as probe:
        probe.connect((str(address), 9))
        return ipaddress.ip_address(probe.getsockname()[0]) == address
    return False


class _Complaints(logging.Handler):
    """Collects Apprise's warnings, which are its only account of a failure."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())


def answer(request: dict[str, Any]) -> dict[str, str | None]:
    """Check the request's URL, and send any `body`. Return the `service`, or else the `problem`."""
    logging.getLogger("apprise").addHandler(complaints := _Complaints())
    confinement = Confinement(request["networks"])
    if request["is_confined"]:
        if request["url"].partition(":")[0].lower() in _LOCAL_SCHEMES:
            return {"problem": "The URL is refused: it would act on the daemon's machine."}
        # Loading every service now keeps their own look at the machine out of the hook's way.
        apprise.Apprise.instantiate("json://localhost")
        sys.dont_write_bytecode = True  # the hook would take a new cache file for the URL's doing
        sys.addaudithook(confinement)
    service = apprise.Apprise.instantiate(request["url"])
    if service is None or confinement.refusal:
        return {
            "problem": confinement.refusal
            or "Apprise cannot read the URL. Write it like slack://A/B/C, ntfys://TOPIC, "
            "tgram://TOKEN/CHAT, mailtos://USER:PASSWORD@HOST or, for your own server, "
            "jsons://HOST/PATH. https://appriseit.com lists every service."
        }
    if "body" in request:
        was_sent = apprise.Apprise(service).notify(
            request["body"], request["title"], request["kind"], apprise.NotifyFormat.TEXT
        )
        if not was_sent:
            said = " ".join(dict.fromkeys(complaints.texts))[:300]
            return {"problem": confinement.refusal or said or "The service did not accept it."}
    return {"service": str(service.service_name)}


if __name__ == "__main__":
    print(json.dumps(answer(json.load(sys.stdin))))
