"""The systemd unit that starts the daemon at boot: `python -m cosmicd.install [--print] FLAGS`."""

import os
import pwd
import subprocess
import sys
from pathlib import Path
from string import Template

from cosmic import paths

UNIT = Path("/etc/systemd/system/cosmicac.service")
_TEMPLATE = Path(__file__).parent / "deploy" / "cosmicac.service"
_INHERITED_VARIABLES = ("DOCKER_HOST", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "LD_LIBRARY_PATH")


def _quoted(word: str) -> str:
    """Quote a word for a systemd unit file."""
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%")):
        word = word.replace(special, escaped)
    return f'"{word}"'


def unit_text(flags: list[str]) -> str:
    env = {name: os.environ[name] for name in _INHERITED_VARIABLES if os.environ.get(name)}
    if os.environ.get("COSMIC_HOME"):
        env["COSMIC_HOME"] = str(paths.state_dir().parent)
    arguments = (flag.replace("$", "$$") for flag in ("-m", "cosmicd", *flags))
    return Template(_TEMPLATE.read_text()).substitute(
        user=pwd.getpwuid(os.getuid()).pw_name,
        command=" ".join(map(_quoted, (sys.executable, *arguments))),
        environment=" ".join(_quoted(f"{name}={value}") for name, value in env.items()),
    )


def main(flags: list[str]) -> str | None:
    """Install and start the unit, or only print it. Return an error message if that fails."""
    if flags[:1] == ["--print"]:
        print(unit_text(flags[1:]), end="")
        return None
    if not Path("/run/systemd/system").is_dir():
        return (
            "error: This machine does not run systemd. Have its own service manager run "
            "`cosmicac daemon serve`, with the same flags."
        )
    sudo = ["sudo"] if os.getuid() else []
    steps = [
        ["tee", str(UNIT)],
        ["systemctl", "daemon-reload"],
        ["systemctl", "enable", UNIT.name],
        ["systemctl", "restart", UNIT.name],
    ]
    text = unit_text(flags).encode()
    for step in steps:
        if subprocess.run(["env", *sudo, *step], input=text, stdout=subprocess.DEVNULL).returncode:
            return f"error: `{' '.join(sudo + step)}` failed. `--print` shows the unit."
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
