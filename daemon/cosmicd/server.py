"""Serving the API on the daemon's socket until a signal says to end."""

import asyncio
import gc
import logging
import resource
import signal
import socket
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn
import uvloop

from cosmic import __version__, frames, paths
from cosmicd import aio
from cosmicd.api.app import create_app
from cosmicd.assembly import assemble
from cosmicd.settings import load_settings

log = logging.getLogger("cosmicd")


def serve(state: Path) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    # asyncssh still offers DSA, and cryptography says so at each import.
    warnings.filterwarnings("ignore", module="asyncssh")
    log.setLevel(logging.INFO)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    loop = uvloop.new_event_loop()
    # Each running command and each wait on the engine has a thread, and none may queue.
    loop.set_default_executor(ThreadPoolExecutor(max_workers=4096))
    loop.run_until_complete(_serve(state))


def _listen(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with paths.socket_address(path) as address:
        listener.bind(address)
    path.chmod(0o600)
    return listener


async def _serve(state: Path) -> None:
    daemon = assemble(state, load_settings(paths.settings_file()))
    config = uvicorn.Config(
        create_app(daemon),
        log_config=None,
        access_log=False,
        lifespan="off",
        proxy_headers=False,
        ws="websockets-sansio",
        ws_max_size=4 * frames.WINDOW,
        ws_per_message_deflate=False,
        # A client that is blocked on its own output cannot answer; streams have PING frames.
        ws_ping_interval=None,
        timeout_graceful_shutdown=0,
    )
    server = uvicorn.Server(config)
    ending = asyncio.Event()
    with _listen(paths.daemon_socket()) as listener:
        config.load()
        server.lifespan = config.lifespan_class(config)
        await server.startup([listener])
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, ending.set)
        gc.freeze()
        log.info("cosmicac %s is serving on %s", __version__, paths.daemon_socket())
        # There is no orderly shutdown to get wrong: ending is the same as crashing.
        await aio.first(daemon.run(), ending.wait())
    daemon.store.close()
