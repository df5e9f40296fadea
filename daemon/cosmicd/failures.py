"""Logging an error that the daemon lives through."""

import asyncio
import logging

from cosmic.protocol.errors import CosmicError

log = logging.getLogger("cosmicd")


def report(what: str, error: Exception) -> None:
    """Only an error that nobody foresaw needs its traceback."""
    foreseen = isinstance(error, CosmicError | OSError | asyncio.TimeoutError)
    log.warning("%s failed: %s", what, describe_error(error), exc_info=None if foreseen else error)


def describe_error(error: Exception) -> str:
    return str(error) or type(error).__name__
