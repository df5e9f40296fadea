"""`users`, `jobs priority`, and `gpus drain` and `resume`."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cosmic.cli.login_flag import connect
from cosmic.cli.options import AsJson, JobArgument, Why, without_none
from cosmic.cli.ui import output
from cosmic.rules.units import format_duration, format_size

if TYPE_CHECKING:
    from cosmic.protocol.records import User

Name = Annotated[str, typer.Argument(metavar="NAME")]
Card = Annotated[
    str, typer.Argument(metavar="CARD", help="A number from `cosmicac gpus`, or a UUID.")
]
Gpus = Annotated[int | None, typer.Option(metavar="N", min=0, help="GPUs at once.")]
Reserved = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="Of those, in jobs that cannot be evicted.")
]
Priority = Annotated[
    int | None, typer.Option(metavar="N", min=1, max=10, help="The highest priority.")
]
Time = Annotated[str | None, typer.Option(metavar="TIME", help="The longest time limit, like 48h.")]
Cpus = Annotated[float | None, typer.Option(metavar="N", help="Cores at once.")]
Memory = Annotated[str | None, typer.Option(metavar="SIZE", help="Memory at once, like 64GiB.")]


def _user_row(user: "User") -> list[object]:
    quota = user["quota"]
    limits = [quota["gpus"], quota["reserved_gpus"], quota["priority"]]
    return [
        user["name"],
        "admin" if user["admin"] else "user",
        *("-" if limit is None else limit for limit in limits),
        format_duration(quota["time_s"]) if quota["time_s"] else "-",
        f"{cpus:g}" if (cpus := quota.get("cpus")) else "-",
        format_size(memory) if (memory := quota.get("memory")) else "-",
        " ".join(key["id"] for key in user["keys"]) or "none",
    ]


def _print_users(users: list["User"]) -> None:
    headings = ["NAME", "ROLE", "GPUS", "RESERVED", "PRIORITY", "TIME", "CPUS", "MEMORY", "KEYS"]
    print(output.table(headings, [_user_row(user) for user in users]))


def list_users(as_json: AsJson = False) -> None:
    """List users with their quotas and keys. Those who are no admins see themselves."""
    router = connect()
    me = router.me()
    users = router.users() if me["admin"] else [me]
    (output.print_json if as_json else _print_users)(users)


def _print_invitation(invitation: dict[str, Any], as_json: bool) -> None:
    if as_json:
        output.print_json(invitation)
        return
    pin = ["--fingerprint", invitation["fingerprint"]] if invitation["fingerprint"] else []
    output.say(f"Give {invitation['name']} this line in private. It is not shown again.")
    print(
        output.plain(
            shlex.join(["cosmicac", "login", invitation["url"], "--key", invitation["key"], *pin])
        )
    )


def add_user(
    name: Name,
    admin: Annotated[bool, typer.Option("--admin", help="Let them manage users and jobs.")] = False,
    gpus: Gpus = None,
    reserved_gpus: Reserved = None,
    priority: Priority = None,
    time: Time = None,
    cpus: Cpus = None,
    memory: Memory = None,
    as_json: AsJson = False,
) -> None:
    """Add a user, and print the line that logs them in."""
    quota = without_none(
        gpus=gpus,
        reserved_gpus=reserved_gpus,
        priority=priority,
        time=time,
        cpus=cpus,
        memory=memory,
    )
    _print_invitation(connect().add_user(name, admin, **quota), as_json)


def set_user(
    name: Name,
    admin: Annotated[bool | None, typer.Option(help="Whether they are an admin.")] = None,
    gpus: Gpus = None,
    reserved_gpus: Reserved = None,
    priority: Priority = None,
    time: Time = None,
    cpus: Cpus = None,
    memory: Memory = None,
    unset: Annotated[
        list[str] | None, typer.Option(metavar="LIMIT", help="Put a limit back to daemon.toml's.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Change a user's role or quota. Jobs that are running go on."""
    quota = without_none(
        gpus=gpus,
        reserved_gpus=reserved_gpus,
        priority=priority,
        time=time,
        cpus=cpus,
        memory=memory,
    )
    user = connect().change_user(name, admin, unset or [], **quota)
    if as_json:
        output.print_json(user)
        return
    _print_users([user])


def add_key(name: Name, as_json: AsJson = False) -> None:
    """Make another key for a user, and print the line that logs them in."""
    _print_invitation(connect().add_key(name), as_json)


def revoke(
    name: Name, key_id: Annotated[str | None, typer.Argument(metavar="KEY_ID")] = None
) -> None:
    """Revoke one of a user's keys, or all. Their open streams end; their jobs go on."""
    connect().revoke_keys(name, key_id)
    output.say(f"Revoked {f'key {key_id}' if key_id else 'all the keys'} of {name}.")


def remove_user(name: Name) -> None:
    """Remove a user who has no jobs, with their keys, secrets, templates and cache."""
    connect().remove_user(name)
    output.say(f"{name} is removed.")


def priority(
    job: JobArgument,
    value: Annotated[int, typer.Argument(metavar="PRIORITY", min=1, max=10)],
    reason: Why = None,
    as_json: AsJson = False,
) -> None:
    """Change any job's priority. For admins."""
    changed = connect().set_priority(job, value, reason)
    if as_json:
        output.print_json(changed)
    output.say(f"{changed.name} has priority {value}.")


def drain(card: Card) -> None:
    """Give a card to no more jobs. One that has it keeps it. For admins."""
    connect().drain(card)
    output.say(f"Card {card} is drained. `cosmicac gpus resume {card}` offers it again.")


def resume(card: Card) -> None:
    """Offer a drained card to jobs again. For admins."""
    connect().drain(card, drained=False)
    output.say(f"Card {card} is offered again.")
