"""The rules that each route declares with `open_to`, and that the gate enforces."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeVar

from fastapi import APIRouter
from starlette.routing import Route, WebSocketRoute, compile_path
from starlette.types import Scope

from cosmic.protocol.errors import Forbidden
from cosmicd.api.middleware.credentials import Identity
from cosmicd.api.streaming import CLIENT_TIMEOUT_S
from cosmicd.model.accounts import User

Endpoint = TypeVar("Endpoint", bound=Callable[..., object])

_WEBSOCKET = "WEBSOCKET"


class Callers(Enum):
    """Who may call a route. The route's dependencies then decide which jobs they may reach."""

    ADMINS = auto()
    USERS = auto()
    USERS_AND_JOBS = auto()
    """Users, and the code in a job, which calls as the job's owner but never as an admin."""
    PUBLIC = auto()
    """Anyone, with no credentials. The socket that is mounted in jobs does not serve these."""


@dataclass(frozen=True)
class RouteRules:
    callers: Callers
    streams_body: bool
    stores_reply: bool
    client_timeout_s: float

    def check(self, who: Identity) -> None:
        """Raise Forbidden unless `who` may call the route."""
        if who.job and self.callers is not Callers.USERS_AND_JOBS:
            raise Forbidden(
                "Inside a job, cosmicac acts only on that job and those it starts. Run it outside."
            )
        if self.callers is Callers.ADMINS:
            require_admin(who.user)


def require_admin(caller: User) -> None:
    if not caller.admin:
        raise Forbidden(f"Only an admin can do that, and {caller.name} is not one.")


def open_to(
    callers: Callers,
    *,
    streams_body: bool = False,
    stores_reply: bool = True,
    client_timeout_s: float = CLIENT_TIMEOUT_S,
) -> Callable[[Endpoint], Endpoint]:
    """Declare who may call a route. Every route needs this decorator.

    `streams_body` lifts the limit on the request's size, for a route that reads it piece by piece.

    `stores_reply` keeps the reply to a change, to replay it if the request is repeated. Turn it off
    if the reply holds credentials or variables, or is streamed. The route must then be harmless to
    repeat, or record the request's key itself.

    `client_timeout_s` is how long the client may stall in the middle of the request's body.
    """

    def declare(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["rules"] = RouteRules(callers, streams_body, stores_reply, client_timeout_s)
        return endpoint

    return declare


class RouteTable:
    """Finds the rules for a request, by the same patterns and in the same order as the router."""

    def __init__(self) -> None:
        self._by_method: dict[str, list[tuple[re.Pattern[str], RouteRules]]] = defaultdict(list)

    def include(self, router: APIRouter, prefix: str) -> None:
        """Add a router's routes, and raise TypeError if one has declared no rules."""
        for route in router.routes:
            if not isinstance(route, Route | WebSocketRoute) or "rules" not in vars(route.endpoint):
                raise TypeError(f"{route} does not say who may call it. Add @open_to.")
            pattern, _, _ = compile_path(prefix + route.path)
            for method in getattr(route, "methods", [_WEBSOCKET]):
                self._by_method[method].append((pattern, vars(route.endpoint)["rules"]))

    def find(self, scope: Scope) -> RouteRules | None:
        routes = self._by_method.get(scope.get("method", _WEBSOCKET), ())
        return next((rules for pattern, rules in routes if pattern.match(scope["path"])), None)
