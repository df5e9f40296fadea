"""`jobs save` and `templates`."""

import sys
from functools import partial
from typing import Annotated

import typer

from cosmic.cli.login_flag import connect
from cosmic.cli.options import AsJson, JobArgument
from cosmic.cli.ui import live, output

Name = Annotated[str, typer.Argument(metavar="NAME", help="The template's name.")]


def save(job: JobArgument, name: Name, as_json: AsJson = False) -> None:
    """Keep what is installed in a job as a template. /workspace is not part of it."""
    with live.activity() as activity:
        bar = partial(activity.show, f"Saving {name}") if output.is_terminal(sys.stderr) else None
        saved = connect().save_template(job, name, activity.show, bar)
    if as_json:
        output.print_json(saved)
    done = "replaced" if saved["replaced"] else "saved"
    output.say(f"The template {name} is {done}. `jobs init` offers it, and --image takes it.")


def list_templates(as_json: AsJson = False) -> None:
    """List cosmicac's templates, and those that you have saved."""
    templates = [image for image in connect().images() if image["kind"] in ("template", "saved")]
    if as_json:
        output.print_json(templates)
        return
    print(output.table(["NAME", "CONTENTS"], [[t["name"], t["description"]] for t in templates]))


def delete(name: Name) -> None:
    """Delete a template that you saved. Jobs that have their own disk keep it.

    An admin names another's as NAME@USER.
    """
    connect().delete_template(name)
    output.say(f"{name} is deleted.")
