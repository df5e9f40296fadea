"""The command line that gives a session its shell and its variables."""

import re

import asyncssh

from cosmicd.guest.scripts import script_text
from cosmicd.streams.processes import SHELL_SETUP
from cosmicd.streams.ssh.terminal_modes import stty_arguments

ACCEPTED_VARIABLES = ("LANG", "LC_*", "COLORTERM", "NO_COLOR")
"""The client's environment variables that are accepted, as in Debian's sshd_config."""

_LOGIN = SHELL_SETUP + script_text("ssh/login.sh")
_PROFILE = script_text("ssh/profile.sh")
_ASSIGNMENT = re.compile(r"\w{1,100}=[^\0]{0,1000}", re.ASCII)
_MAX_VARIABLES = 100
# The connection comes through the daemon, so it has no addresses that mean anything in the job.
_ADDRESSES = ("SSH_CONNECTION=127.0.0.1 0 127.0.0.1 22", "SSH_CLIENT=127.0.0.1 0 22")


def login_command(channel: asyncssh.SSHServerChannel[bytes]) -> list[str]:
    """Return the argv that runs the client's command, or a login shell if it gave none."""
    offered = (f"{name}={value}" for name, value in channel.get_environment().items())
    variables = [*filter(_ASSIGNMENT.fullmatch, offered)][:_MAX_VARIABLES]
    variables += _ADDRESSES
    if agent := channel.get_agent_path():
        variables.append(f"SSH_AUTH_SOCK={agent}")
    modes = " ".join(stty_arguments(channel.get_terminal_modes()))
    command = channel.get_command()
    start = ["-l", _PROFILE] if command is None else ["-c", command]
    return ["/bin/sh", "-c", _LOGIN, "cosmicac", modes, *variables, *start]
