"""The commands by task, as `--help` and the command reference list them."""

from typing import Any

from typer.core import TyperGroup

# A group other than `jobs` serves one task, so its name stands for all of its commands.
TASKS = {
    "Work in a job": (
        *("jobs init", "jobs create", "jobs list", "jobs show", "jobs shell", "jobs exec"),
        *("jobs stop", "jobs start", "jobs delete"),
    ),
    "Reach files, ports and editors": (
        *("jobs cp", "jobs sync", "jobs forward", "jobs open", "jobs ssh-config"),
        *("volumes", "secrets"),
    ),
    "Run unattended": (
        *("run", "batch", "jobs logs", "jobs wait", "jobs results", "jobs rerun"),
        "notify",
    ),
    "Serve a model": ("serve", "jobs token"),
    "See how runs went": ("jobs metrics", "jobs compare", "jobs stats", "web"),
    "Keep and move your work": (
        *("jobs save", "jobs export", "jobs import", "jobs move"),
        *("templates", "backup", "restore"),
    ),
    "Choose a machine": ("gpus", "pools", "login", "logout"),
    "Set up and administer": (
        *("doctor", "daemon", "users", "usage", "disk"),
        *("jobs priority", "jobs schema"),
    ),
}


class GroupedByTask(TyperGroup):
    """Lists its commands under the headings of TASKS. typer's own headings need rich."""

    # The parameters are Any, because their types are click's or private to typer, by its version.
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections = {
            task: self._rows(entries, ctx.parent is None) for task, entries in TASKS.items()
        }
        width = max(len(name) for rows in sections.values() for name in rows)
        for task, rows in sections.items():
            if rows:
                with formatter.section(task):
                    formatter.write_dl([(name.ljust(width), text) for name, text in rows.items()])

    def _rows(self, entries: tuple[str, ...], is_root: bool) -> dict[str, str]:
        job_commands = [
            entry.removeprefix("jobs ") for entry in entries if entry.startswith("jobs ")
        ]
        if not is_root:
            return {name: self._summary(name) for name in job_commands}
        # At the top, a task's `jobs` commands share one row, which keeps the list to a screen.
        names = (entry.split()[0] for entry in entries)
        return {
            name: " | ".join(job_commands) if name == "jobs" else self._summary(name)
            for name in names
        }

    def _summary(self, name: str) -> str:
        command = self.commands[name]
        return command.short_help or command.help or ""
