"""`gpus`, `doctor` and `jobs schema`."""

from typing import Any

import typer

from cosmic.cli import output
from cosmic.cli.options import AsJson
from cosmic.client.client import CosmicClient
from cosmic.units import format_size


def _gpu_row(gpu: dict[str, Any]) -> list[object]:
    known = gpu["memory"] is not None and gpu["memory_used"] is not None
    return [
        gpu["index"],
        gpu["type"] + " (MIG)" * gpu["slice"],
        f"{format_size(gpu['memory_used'])} / {format_size(gpu['memory'])}" if known else "-",
        "-" if gpu["load_percent"] is None else f"{gpu['load_percent']}%",
        output.paint("free", "good") if gpu["free"] else gpu["held_by"],
    ]


def gpus(as_json: AsJson = False) -> None:
    """Show each GPU and MIG slice, and who holds it."""
    found = CosmicClient().gpus()
    if as_json:
        return output.print_json(found)
    if not found:
        return output.say("This machine has no GPU that cosmicac can see. Try `cosmicac doctor`.")
    rows = [_gpu_row(gpu) for gpu in found]
    return print(output.table(["CARD", "TYPE", "MEMORY", "LOAD", "HELD BY"], rows))


def doctor(as_json: AsJson = False) -> None:
    """Check the engine, permissions, driver, container toolkit and disk."""
    checks = CosmicClient().doctor()
    if as_json:
        output.print_json(checks)
    else:
        meanings = {"ok": "good", "warning": "busy", "failed": "bad"}
        rows = []
        for check in checks:
            status = output.paint(check["status"], meanings[check["status"]])
            rows.append([status, check["name"], check["detail"]])
            if check["fix"]:
                rows.append(["", "", check["fix"]])
        print(output.columns(rows))
    if any(check["status"] == "failed" for check in checks):
        raise typer.Exit(1)


def schema(as_json: AsJson = False) -> None:
    """Print the JSON Schema of job.config.json."""
    output.print_json(CosmicClient().config_schema())
