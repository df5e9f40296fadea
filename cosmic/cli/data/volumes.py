"""`volumes`."""

from typing import Annotated

import typer

from cosmic.cli.data.copying import complete_volume_place
from cosmic.cli.login_flag import connect
from cosmic.cli.options import AsJson, Yes, complete_volume
from cosmic.cli.ui import output
from cosmic.protocol.errors import CosmicError, Invalid
from cosmic.protocol.records import Volume
from cosmic.rules.units import format_size

Name = Annotated[str, typer.Argument(metavar="NAME", autocompletion=complete_volume)]
Place = Annotated[
    str, typer.Argument(metavar="VOLUME[:PATH]", autocompletion=complete_volume_place)
]


def list_volumes(as_json: AsJson = False) -> None:
    """List the volumes that you can mount: your own, those shared with you, and the admin's."""
    volumes = connect().volumes()
    if as_json:
        output.print_json(volumes)
        return
    rows = [
        [
            volume["name"],
            "-" if volume["bytes"] is None else format_size(volume["bytes"]),
            "read and write" if volume["writable"] else "read",
            volume["owner"] or "the admin",
            ", ".join(volume["shared_with"]) or "-",
        ]
        for volume in volumes
    ]
    print(output.table(["NAME", "SIZE", "YOU MAY", "OWNER", "SHARED WITH"], rows))
    if not volumes:
        output.say("No volumes yet. `cosmicac volumes create NAME` makes one.")


def _tell_sharing(volume: Volume, as_json: bool) -> None:
    if as_json:
        output.print_json(volume)
    if readers := ", ".join(volume["shared_with"]):
        output.say(f"{readers} can mount it read-only, as {volume['name']}@{volume['owner']}.")


def create(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    share: Annotated[
        list[str] | None, typer.Option(metavar="USER", help="Somebody who may read it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make an empty volume, which outlasts jobs."""
    volume = connect().create_volume(name, share or [])
    output.say(
        f"Fill it: `cosmicac volumes cp FOLDER {name}:`. `--mount {name}` gives it to a job."
    )
    _tell_sharing(volume, as_json)


def share(
    name: Name,
    users: Annotated[list[str], typer.Argument(metavar="USER...")],
    remove: Annotated[bool, typer.Option("--remove", help="Take their access away.")] = False,
    as_json: AsJson = False,
) -> None:
    """Let other users read a volume."""
    changed = connect().share_volume(name, [] if remove else users, users if remove else [])
    if remove:
        output.say("Their jobs that are running or queued keep it until they end.")
    _tell_sharing(changed, as_json)


def list_files(place: Place, as_json: AsJson = False) -> None:
    """List a folder of a volume, with what cut copies have left."""
    volume, _, path = place.partition(":")
    items = connect().volume_files(volume, path)
    if as_json:
        output.print_json(
            [
                {"name": name, "kind": kind, "size": size, "mtime_ns": mtime_ns, "link": link}
                for name, (kind, size, mtime_ns, link) in items.items()
            ]
        )
        return
    rows = [
        [
            name + {"d": "/", "l": f" -> {item.value}"}.get(item.kind, ""),
            format_size(item.size) if item.is_file else "-",
        ]
        for name, item in items.items()
    ]
    print(output.table(["NAME", "SIZE"], rows))


def remove(place: Place, yes: Yes = False, as_json: AsJson = False) -> None:
    """Remove a file or a folder from a volume."""
    volume, _, path = place.partition(":")
    if path:
        _confirm(f"Remove {output.plain(place)}?", yes)
    connect().remove_from_volume(volume, path)
    if as_json:
        output.print_json({"name": volume, "path": path})


def _confirm(question: str, yes: bool) -> None:
    if not yes and not output.can_ask():
        raise Invalid("This removes files for good. Add --yes to confirm.")
    if not yes and not typer.confirm(question, err=True):
        raise CosmicError("Nothing was deleted.")


def delete(name: Name, yes: Yes = False, as_json: AsJson = False) -> None:
    """Delete a volume with its files. An admin names another's as NAME@USER."""
    _confirm(f"Delete {output.plain(name)}, with its files?", yes)
    connect().delete_volume(name)
    if as_json:
        output.print_json({"name": name})
    output.say(f"{name} is deleted.")
