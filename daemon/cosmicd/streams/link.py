"""The daemon's end of a stream to a client. cosmic.protocol.frames describes the frames."""

import asyncio
import signal
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Protocol, TypeVar

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from cosmic.protocol import frames
from cosmic.protocol.errors import Invalid
from cosmic.protocol.frames import Kind
from cosmicd.backends.interface.access import Size
from cosmicd.model.config.fields import describe

Model = TypeVar("Model", bound=BaseModel)


class Socket(Protocol):
    """A connection to a client. Both methods raise `Disconnected` once the client has gone."""

    async def send(self, frame: bytes) -> None: ...

    async def receive(self) -> bytes: ...


class Screen(BaseModel):
    rows: int = Field(ge=1, le=10_000)
    columns: int = Field(ge=1, le=10_000)
    # With \w, which is any letter in Unicode, the compiled pattern would take 7 MB.
    term: str = Field("xterm-256color", pattern="^[A-Za-z0-9_.+-]{1,64}$")

    @property
    def size(self) -> Size:
        return Size(self.rows, self.columns)


def _known_signal(name: str) -> str:
    if f"SIG{name}" not in signal.Signals.__members__:
        raise ValueError("is no signal. Write it like INT or TERM.")
    return name


class SignalRequest(BaseModel):
    name: Annotated[str, AfterValidator(_known_signal)]


def parse(frame: bytes, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(frame[1:])
    except ValidationError as error:
        raise Invalid(f"A frame is malformed: {describe(error.errors())}") from error


def acknowledged_total(frame: bytes) -> int:
    """Return the byte count in an ACK frame."""
    if not frame[1:].isdigit() or len(frame) > 20:
        raise Invalid("An ACK frame holds a count of bytes, in digits.")
    return int(frame[1:])


class Link:
    """A stream to a client, with flow control in both directions.

    `listen` must run concurrently with whatever uses the other methods.
    """

    def __init__(self, socket: Socket, on_data: Callable[[], None]) -> None:
        self._socket = socket
        self._on_data = on_data
        self._input: deque[bytes] = deque()
        self._input_ready = asyncio.Event()
        self._received = self._taken = self._taken_acknowledged = 0
        self._sent = self._acknowledged = 0
        self._credit = asyncio.Event()
        self._heard_at = time.monotonic()

    @property
    def silent_for_s(self) -> float:
        return time.monotonic() - self._heard_at

    async def listen(self, on_control: Callable[[bytes], Awaitable[None]] | None = None) -> None:
        """Handle the client's frames until it disconnects."""
        while True:
            frame = await self._socket.receive()
            self._heard_at = time.monotonic()
            if frame[0] == Kind.ACK:
                self._acknowledged = acknowledged_total(frame)
                self._credit.set()
            elif frame[0] == Kind.EOF:
                self._queue(b"")
            elif frame[0] == Kind.STDIN and len(frame) > 1:
                self._received += len(frame) - 1
                if self._received - self._taken > 2 * frames.WINDOW:
                    raise Invalid("The client sent more than its window allows.")
                self._queue(frame[1:])
            elif frame[0] in (Kind.RESIZE, Kind.SIGNAL) and on_control:
                await on_control(frame)

    def _queue(self, data: bytes) -> None:
        if not self._input or self._input[-1]:
            self._input.append(data)
        self._input_ready.set()

    async def read(self) -> bytes:
        """Return the next piece of input, or empty bytes at its end."""
        if self._taken - self._taken_acknowledged >= frames.ACK_EVERY:
            self._taken_acknowledged = self._taken
            await self.tell(Kind.ACK, self._taken)
        while not self._input:
            self._input_ready.clear()
            await self._input_ready.wait()
        data = self._input.popleft()
        self._taken += len(data)
        self._on_data()
        return data

    async def write(self, kind: Kind, data: bytes) -> None:
        """Send output, waiting whenever the client's window is full."""
        for start in range(0, len(data), frames.CHUNK):
            chunk = data[start : start + frames.CHUNK]
            while self._sent + len(chunk) - self._acknowledged > frames.WINDOW:
                self._credit.clear()
                await self._credit.wait()
            self._sent += len(chunk)
            self._on_data()
            await self._socket.send(frames.data(kind, chunk))

    async def tell(self, kind: Kind, value: Any = None) -> None:
        """Send a control message, which flow control does not delay."""
        await self._socket.send(frames.message(kind, value))
