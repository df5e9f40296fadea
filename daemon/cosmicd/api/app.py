"""The application: its routes, and one shape for every error."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from cosmic import __version__, errors
from cosmicd.api import batch, files, jobs, machine, sockets
from cosmicd.assembly import Daemon
from cosmicd.jobs.fields import describe


async def _error_reply(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        error = errors.Invalid(describe(error.errors()))
    elif isinstance(error, ClientDisconnect):
        error = errors.Invalid("The request was cut off.")
    elif isinstance(error, HTTPException) and error.status_code == 400:
        error = errors.Invalid(error.detail)
    elif isinstance(error, HTTPException):
        error = errors.NotFound(
            f"This daemon ({__version__}) has no {request.method} {request.url.path}. "
            "After an upgrade, run `cosmicac daemon stop`."
        )
    failure = errors.as_cosmic(error)
    return JSONResponse({"error": errors.to_wire(failure)}, failure.http_status)


class _App(FastAPI):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[sockets.SERVER_CHANNELS] = receive, send
        await super().__call__(scope, receive, send)


def create_app(daemon: Daemon) -> FastAPI:
    app = _App(
        title="cosmicac",
        version=__version__,
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.state.daemon = daemon
    for module in (jobs, batch, files, machine, sockets):
        app.include_router(module.router, prefix="/v1")
    for kind in (
        errors.CosmicError,
        RequestValidationError,
        HTTPException,
        ClientDisconnect,
        Exception,
    ):
        app.add_exception_handler(kind, _error_reply)
    return app
