"""`jobs ssh-config`, and `jobs ssh-proxy`, which that config uses as its ProxyCommand."""

import os
import re
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from cosmic.cli.login_flag import connect, destination
from cosmic.cli.options import AsJson
from cosmic.cli.ui import output
from cosmic.client.streams.relay import Relay
from cosmic.protocol.errors import CosmicError

_SUFFIX = ".cosmic"
# The daemon's socket says who is at each end, so host keys would only bring prompts.
_BLOCK = """\
Host *{suffix}
    ProxyCommand {proxy} '%n'
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    UpdateHostKeys no
    CanonicalizeHostname no
    ForwardAgent {forward_agent}
    ForwardX11 no
    LogLevel ERROR
"""
_BEGIN = b"# Begin cosmicac. `cosmicac jobs ssh-config --install` rewrites these lines.\n"
# Settings at the top of the user's file applied to every host, and must still do so.
_EVERY_HOST = b"Host *\n"
_END = _EVERY_HOST + b"# End cosmicac.\n"
_INSTALLED = re.compile(b"(?m)^%b.*\n(?: .*\n)*%b" % (re.escape(_BEGIN), re.escape(_END)))


def host_block(forward_agent: bool) -> str:
    """Return the ssh config block that routes JOB.cosmic through `jobs ssh-proxy`."""
    words = [
        os.path.abspath(sys.argv[0]),
        "jobs",
        "ssh-proxy",
        *(f"--on={login}" for login in destination().values()),
        "--",
    ]
    if home := os.environ.get("COSMIC_HOME"):
        words = ["env", f"COSMIC_HOME={Path(home).expanduser().absolute()}", *words]
    proxy = shlex.join(words).replace("%", "%%")
    if "\n" in proxy:
        raise CosmicError(
            "ssh cannot run a path with a line break in it. Move cosmicac or COSMIC_HOME."
        )
    return _BLOCK.format(
        suffix=_SUFFIX, proxy=proxy, forward_agent="yes" if forward_agent else "no"
    )


def with_block(config: bytes, block: bytes) -> bytes:
    """Return an ssh config with our block at the top, and any earlier copy of it removed.

    The block goes first because ssh keeps the first value that it finds for a setting.
    """
    rest = _INSTALLED.sub(lambda old: _EVERY_HOST if old.start() else b"", config)
    return _BEGIN + block + _END + rest


def _install(link: Path, block: bytes) -> bool:
    """Put the block in the ssh config file, and return whether the file changed.

    The file is replaced atomically, so a full disk cannot truncate it.
    """
    from tempfile import NamedTemporaryFile

    link.parent.mkdir(mode=0o700, exist_ok=True)
    path = Path(os.path.realpath(link))
    if not path.exists():
        path.touch(0o600)
    before = path.read_bytes()
    if (after := with_block(before, block)) == before:
        return False
    if not os.access(path, os.W_OK) or not os.access(path.parent, os.W_OK):
        raise CosmicError(
            f"{path} is read-only. Put what `cosmicac jobs ssh-config` prints at its top."
        )
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as draft:
        try:
            draft.write(after)
            draft.flush()
            os.fchmod(draft.fileno(), path.stat().st_mode & 0o777)
            os.fsync(draft.fileno())
            os.replace(draft.name, path)
        finally:
            Path(draft.name).unlink(missing_ok=True)
    return True


def ssh_config(
    install: Annotated[bool, typer.Option("--install", help="Add it to ~/.ssh/config.")] = False,
    forward_agent: Annotated[
        bool,
        typer.Option("--forward-agent", help="Lend your ssh agent to every job, as `ssh -A` does."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print the settings that let ssh, scp, rsync and editors reach JOB.cosmic."""
    block, path = host_block(forward_agent), Path.home() / ".ssh/config"
    if install:
        since = "now" if _install(path, os.fsencode(block)) else "already"
        output.say(f"{path} {since} leads `ssh JOB{_SUFFIX}` to your jobs.")
    if as_json:
        output.print_json({"config": block})
    elif not install:
        sys.stdout.buffer.write(os.fsencode(block))


def ssh_proxy(host: Annotated[str, typer.Argument(metavar="JOB.cosmic")]) -> None:
    """Carry one ssh connection. ssh runs this itself, once `jobs ssh-config` is set up."""
    # Ctrl-C is for ssh, which ends this by closing its input.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with Relay(sys.stdin.fileno(), sys.stdout.fileno(), sys.stderr.fileno()) as relay:
        relay.run(connect().open_channel(host.removesuffix(_SUFFIX), "ssh", {}))
