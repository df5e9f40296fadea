"""`doctor`."""

import platform
from typing import Annotated, Any

import typer

from cosmic import __version__
from cosmic.cli.login_flag import connect
from cosmic.cli.options import AsJson
from cosmic.cli.ui import live, output
from cosmic.protocol.errors import CosmicError, Forbidden

_MEANINGS = {"ok": "good", "warning": "busy", "failed": "bad"}


def doctor(
    report: Annotated[
        bool, typer.Option("--report", help="Print what a bug report needs, with no secret in it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check the engine or cluster, permissions and disk, and start a trial job on a GPU."""
    with live.activity() as activity:
        if output.can_ask():
            activity.show("Checking. The first time, this may pull the default image.")
        findings = _gather_report() if report else {"checks": connect().doctor()}
    if as_json:
        output.print_json(findings if report else findings["checks"])
    elif report:
        _print_report(findings)
    else:
        print(_table_of(findings["checks"]))
    if any(check["status"] == "failed" for check in findings["checks"]):
        raise typer.Exit(1)


def _gather_report() -> dict[str, Any]:
    """Collect versions and checks for a bug report.

    A daemon that does not start becomes a failed check, since that is the thing to report.
    """
    client_version = f"{__version__}, Python {platform.python_version()}, {platform.platform()}"
    try:
        router = connect()
        try:
            report = router.report()
        except Forbidden:
            report = {"versions": {"daemon": router.daemon()["version"]}, "checks": router.doctor()}
    except CosmicError as error:
        failed = {"name": "daemon", "status": "failed", "detail": str(error), "fix": None}
        report = {"versions": {}, "checks": [failed]}
    return {**report, "versions": {"client": client_version, **report["versions"]}}


def _table_of(checks: list[dict[str, Any]]) -> str:
    rows = []
    for check in checks:
        first, *rest = f"{check['detail']}\n{check['fix'] or ''}".splitlines()
        rows.append(
            [output.paint(check["status"], _MEANINGS[check["status"]]), check["name"], first]
        )
        rows += [["", "", line] for line in rest]
    return output.columns(rows)


def _print_report(report: dict[str, Any]) -> None:
    for title, part in report.items():
        if title == "checks":
            text = _table_of(part)
        elif isinstance(part, dict):
            text = output.columns(list(part.items()))
        else:
            text = output.plain("\n".join(part))
        print(f"{output.paint(title.upper(), 'heading')}\n{text or '(none)'}\n")
