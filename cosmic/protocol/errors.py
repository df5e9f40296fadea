"""The errors that the daemon reports and the client raises."""

from __future__ import annotations

ALREADY_RUNNING = 3
"""The exit status of a daemon that found another one running."""


class CosmicError(Exception):
    """A failure with a message for people, which names the cause and the fix."""

    code = "failed"
    http_status = 500


class Invalid(CosmicError):
    """The request cannot be served as it is written."""

    code = "invalid"
    http_status = 422


class MissingSecret(Invalid):
    """The job asks for a secret that its owner has not stored."""

    code = "missing_secret"
    secret = ""

    @classmethod
    def named(cls, secret: str, login: str | None = None) -> MissingSecret:
        """Return the error for this secret. Only a client knows the `login` of the machine."""
        fix = f"cosmicac secrets set {secret}" + (f" --on {login}" if login else "")
        error = cls(f"secrets: you have none named {secret!r}. Run `{fix}`.")
        error.secret = secret
        return error


class Unauthorized(CosmicError):
    code = "unauthorized"
    http_status = 401


class Forbidden(CosmicError):
    code = "forbidden"
    http_status = 403


class Incompatible(CosmicError):
    code = "incompatible"
    http_status = 400


class NotFound(CosmicError):
    code = "not_found"
    http_status = 404


class Conflict(CosmicError):
    """The present state of a job, or of its files, does not allow the request."""

    code = "conflict"
    http_status = 409


class TooLarge(CosmicError):
    code = "too_large"
    http_status = 413


class TooMany(CosmicError):
    code = "too_many"
    http_status = 429


class Unavailable(CosmicError):
    """The daemon answers, but the engine or the disk behind it does not."""

    code = "unavailable"
    http_status = 503


class Disconnected(CosmicError):
    """The daemon could not be reached, or the link to it broke."""

    code = "disconnected"


class Unreachable(Disconnected):
    """The machine could not be reached, and trying again at once is of no use."""

    code = "unreachable"


class TimedOut(CosmicError, TimeoutError):
    """A wait ran out. The job goes on."""

    code = "timed_out"


_KINDS = {kind.code: kind for kind in CosmicError.__subclasses__() + Disconnected.__subclasses__()}


def to_wire(error: CosmicError) -> dict[str, str]:
    details = {"secret": error.secret} if isinstance(error, MissingSecret) else {}
    return {"code": error.code, "message": str(error), **details}


def from_wire(body: dict[str, str]) -> CosmicError:
    if body["code"] == MissingSecret.code:
        error = MissingSecret(body["message"])
        error.secret = body["secret"]
        return error
    return _KINDS.get(body["code"], CosmicError)(body["message"])


def as_cosmic(error: Exception) -> CosmicError:
    """Return the error as a `CosmicError`. An unexpected one becomes a failure of the daemon."""
    if isinstance(error, CosmicError):
        return error
    return CosmicError(f"The daemon failed: {error!r}. Its log has the details.")
