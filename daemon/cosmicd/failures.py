"""Logging of errors that the daemon survives."""

import asyncio
import logging

from cosmic.protocol.errors import CosmicError

log = logging.getLogger("cosmicd")


def report(what: str, error: Exception) -> None:
    """Log that `what` failed. Include a traceback only if the error is of an unexpected kind."""
    expected = isinstance(error, CosmicError | OSError | asyncio.TimeoutError)
    log.warning("%s failed: %s", what, describe_error(error), exc_info=None if expected else error)


def describe_error(error: Exception) -> str:
    return str(error) or type(error).__name__
