"""`--on LOGIN`, which every command takes, and the client that it leads to."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from cosmic.cli.ui import output
from cosmic.protocol.errors import CosmicError, Unavailable

if TYPE_CHECKING:
    from cosmic.client.client import Client

T = TypeVar("T")

_WORDS = {"any": ("run", "batch", "jobs create", "jobs init"), "all": ("jobs list", "gpus list")}
_MEANINGS = {"any": "`any` picks one.", "all": "`all` shows every one."}
chosen: str | None = None


def complete_login(incomplete: str) -> list[str]:
    from cosmic.client.transport.logins import Saved

    with suppress(CosmicError):
        return [each for each in Saved.load().in_use() if each.startswith(incomplete)]
    return []


def with_login_flag(command: Callable[..., None], words: str) -> Callable[..., None]:
    special = [word for word, commands in _WORDS.items() if words in commands]

    @functools.wraps(command)
    def on_login(on: str | None, **values: Any) -> None:
        global chosen
        chosen = on
        if (word := special_word()) and word not in special:
            commands = ", ".join(
                each.removesuffix(" list") if "gpus" in each else each for each in _WORDS[word]
            )
            raise typer.BadParameter(f"`{word}` is only for: {commands}.", param_hint="--on")
        command(**values)

    option = typer.Option(
        "--on",
        metavar="LOGIN",
        help=" ".join(["The login to use.", *(_MEANINGS[each] for each in special)]),
        autocompletion=lambda incomplete: [*complete_login(incomplete), *special],
    )
    annotation = Annotated[str | None, option]
    flag = inspect.Parameter(
        "on", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
    parameters = [*inspect.signature(command, eval_str=True).parameters.values(), flag]
    vars(on_login)["__signature__"] = inspect.Signature(parameters)
    on_login.__annotations__ = {each.name: each.annotation for each in parameters}
    return on_login


def special_word() -> str | None:
    """`any` or `all`, unless a login has that name."""
    return chosen if chosen in _WORDS and chosen not in complete_login("") else None


def connect(to_chosen: bool = True) -> "Client":
    """A command that makes a job gives its config the chosen login, and may use others too."""
    from cosmic.client.client import Client

    on = chosen if to_chosen and not special_word() else None
    return Client(on=on, on_note=lambda text: output.say(f"cosmicac: {text}"))


def destination() -> dict[str, str]:
    return {} if chosen is None else {"on": chosen}


def from_each(client: "Client", question: Callable[["Client"], list[T]]) -> list[T]:
    """The chosen login's answer; or with `--on all` everyone's, each item with its `login`."""
    if not (special_word() and client.logins):
        return question(client)
    if len(client.logins) == 1:
        answers = {client.logins[0]: question(client)}
    else:
        asked = client.on_all(question)
        for login, error in asked.failures.items():
            client.note(f"{login} is left out. {error}")
        if not (answers := asked.answers):
            raise Unavailable("No login has answered.")
    for login, items in answers.items():
        for each in items:
            each["login"] = login  # type: ignore[index]
    return [each for items in answers.values() for each in items]
