"""`jobs forward`."""

import re
import sys
import time
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from cosmic.cli.login_flag import connect
from cosmic.cli.options import AsJson, JobArgument
from cosmic.cli.ui import output
from cosmic.protocol.errors import CosmicError


def forward(
    job: JobArgument,
    ports: Annotated[str, typer.Argument(metavar="[LOCAL:]PORT", help="LOCAL 0 takes a free one.")],
    bind: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    as_json: AsJson = False,
) -> None:
    """Reach a port inside a job, even one bound to its 127.0.0.1, until Ctrl-C."""
    match = re.fullmatch(r"(?:(\d{1,5}):)?(\d{1,5})", ports)
    if not match or not 0 < int(match[2]) < 65536 or int(match[1] or 0) > 65535:
        raise typer.BadParameter("write the ports like 8888 or 9000:8888. Only the first may be 0.")
    port, local_port = int(match[2]), int(match[1] or match[2])
    with connect().forward(job, port, local_port, bind, complain_once()) as forwarding:
        if as_json:
            output.print_json({"host": bind, "port": forwarding.port})
        else:
            print(f"{bind}:{forwarding.port}")
        output.say(f"It leads to port {port} of {job}. Ctrl-C ends it.")
        wait_for_interrupt()


def complain_once() -> Callable[[CosmicError], None]:
    """Return a callback that prints an error, but the same one at most every 10 seconds.

    A browser retries many times a second, each time with the same failure.
    """
    printed_at: dict[str, float] = {}

    def complain(error: CosmicError) -> None:
        if time.monotonic() - printed_at.get(str(error), float("-inf")) > 10:
            printed_at[str(error)] = time.monotonic()
            output.say(error)

    return complain


def wait_for_interrupt() -> NoReturn:
    sys.stdout.flush()
    try:
        while True:
            time.sleep(3600)
    except KeyboardInterrupt:
        raise typer.Exit from None
