"""`jobs list`."""

from typing import Annotated, Any

import typer

from cosmic.cli.login_flag import connect, from_each, special_word
from cosmic.cli.options import AsJson, Watch, complete_job
from cosmic.cli.ui import live, output, slurm_columns, words
from cosmic.client.client import Client
from cosmic.protocol.states import Status

Listed = list[Any]
"""Jobs, and sweeps in place of their runs."""


def _rows(each: Any, everyone: bool) -> list[list[object]]:
    login = f"{each['login']}/" if special_word() and "login" in each else ""
    name, age = (
        login + each["name"] + (f"@{each['owner']}" if everyone else ""),
        words.age(each["created_at"]),
    )
    if counts := each.get("counts"):
        runs = words.counted(sum(counts.values()), "run")
        return [["sweep", runs, "-", words.counts(counts), age, name]]
    return [
        [
            each["id"],
            container["id"],
            words.gpu(each),
            words.status(each),
            age,
            name + (f" ({container['name']})" if container["name"] else ""),
        ]
        for container in each["containers"]
    ]


def _table(listed: Listed, everyone: bool) -> str:
    found = [(row, each.get("slurm")) for each in listed for row in _rows(each, everyone)]
    headings = ["JOB ID", "CONTAINER ID", "GPU", "STATUS", "AGE", "NAME"]
    return slurm_columns.table(headings, [e[0] for e in found], [[e[1]] for e in found], at=-1)


def _complete_status(incomplete: str) -> list[str]:
    return [each.lower() for each in Status if each.startswith(incomplete.upper())]


def list_jobs(
    everything: Annotated[
        bool, typer.Option("--all", "-a", help="All finished batch jobs, not the latest 50.")
    ] = False,
    everyone: Annotated[
        bool, typer.Option("--everyone", help="All users' jobs. For admins.")
    ] = False,
    status: Annotated[
        list[str] | None,
        typer.Option(
            "--status",
            metavar="STATUS",
            help="Like failed, or queued,running.",
            autocompletion=_complete_status,
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="TEXT", help="A part of the name, or a pattern with *."),
    ] = None,
    sweep: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its runs.", autocompletion=complete_job)
    ] = None,
    watch: Watch = False,
    as_json: AsJson = False,
) -> None:
    """List your jobs. A sweep is one row, unless there is a filter or --json."""
    statuses = [each.strip().upper() for flag in status or () for each in flag.split(",")]
    if unknown := [each for each in statuses if each not in Status.__members__]:
        known = ", ".join(each.lower() for each in Status)
        raise typer.BadParameter(f"{unknown[0].lower()!r} is no status. They are: {known}.")
    chosen, is_filtered = connect(), bool(statuses or name or sweep)

    def fetch() -> Listed:
        return from_each(chosen, of_one)

    def of_one(client: Client) -> Listed:
        if as_json or is_filtered:
            return client.list_jobs(everything, everyone, status=statuses, name=name, sweep=sweep)
        listed: Listed = client.list_jobs(everything, everyone, in_sweeps=False)
        listed += client.sweeps(everything, everyone)
        return sorted(listed, key=lambda each: each["created_at"])

    if watch:
        live.watch(fetch, lambda listed: _table(listed, everyone), as_json)
    listed = fetch()
    output.print_json(listed) if as_json else print(_table(listed, everyone))
    if not listed and not as_json:
        first = "No jobs yet. `cosmicac jobs init`, then `cosmicac jobs create`, starts one."
        output.say("No job matches." if is_filtered else first)
    if not as_json and not special_word() and any(each.get("spread") for each in listed):
        output.say("A sweep here has runs on other machines too. `--on all` lists them.")
    if stalled := next((each["stalled"] for each in listed if each.get("stalled")), None):
        output.say(f"These states may be out of date. {stalled}")
