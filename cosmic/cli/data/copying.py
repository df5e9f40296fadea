"""`jobs cp` and `jobs forward`."""

import re
import sys
import time
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from cosmic.cli.login_flag import complete_login, connect
from cosmic.cli.options import AsJson, JobArgument, complete_job
from cosmic.cli.ui import live, output
from cosmic.cli.ui.signals import interrupt_on_sigterm
from cosmic.protocol.errors import CosmicError, Disconnected


def _parse_job_path(text: str) -> tuple[str, str] | None:
    """Split [LOGIN/]JOB:PATH into the job and the path. Return None for a local path.

    A path such as data/a:b is local, unless a login is called data.
    """
    login = text.partition("/")[0] + "/"
    login = login if "/" in text and login[:-1] in complete_login("") else ""
    match = re.fullmatch(r"([A-Za-z0-9][\w.-]*):(.*)", text.removeprefix(login), re.DOTALL)
    return (login + match[1], match[2] or ".") if match else None


def _complete_place(incomplete: str) -> list[str]:
    # Two completions are offered, because the shell would put a space after a single one.
    return [
        f"{name}:{rest}"
        for name in complete_job(incomplete)
        for rest in ("", "/workspace/")
        if incomplete
    ]


def _place(name: str) -> Any:
    return typer.Argument(
        metavar=name, help="A local path, or JOB:PATH.", autocompletion=_complete_place
    )


def copy(
    source: Annotated[str, _place("SRC")],
    destination: Annotated[str, _place("DST")],
    recursive: Annotated[bool, typer.Option("-r", hidden=True)] = False,
    as_json: AsJson = False,
) -> None:
    """Copy a file or folder to or from a job. JOB:PATH starts from /workspace."""
    out_of, into = _parse_job_path(source), _parse_job_path(destination)
    if bool(out_of) == bool(into):
        raise typer.BadParameter(
            "exactly one side must be JOB:PATH, or LOGIN/JOB:PATH with one of your logins. "
            "Write a local name that has a colon as ./a:b."
        )
    interrupt_on_sigterm()
    try:
        with live.progress_bar() as progress:
            if out_of:
                connect().download(*out_of, destination, progress)
            elif into:
                connect().upload(into[0], source, into[1], progress)
    except Disconnected as error:
        raise Disconnected(
            "The copy was cut off: the daemon or the job ended, or a file could not be read. "
            "No short file is left. Run it again."
        ) from error
    if as_json:
        output.print_json({"source": source, "destination": destination})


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
