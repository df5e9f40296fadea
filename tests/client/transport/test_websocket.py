"""The client's framing, against the websockets package."""

import itertools

from hypothesis import given
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side

from cosmic.client.transport import websocket

PAYLOADS = st.builds(
    lambda start, size: (start * size)[:size],
    st.binary(min_size=1, max_size=9),
    st.sampled_from([0, 1, 125, 126, 127, 65535, 65536, 131073]),
)


@given(PAYLOADS)
def test_a_server_reads_what_is_encoded(payload):
    server = Protocol(Side.SERVER)
    server.receive_data(websocket.encode(websocket.BINARY, payload))
    assert [(each.opcode, each.data) for each in server.events_received()] == [(2, payload)]


@given(PAYLOADS, PAYLOADS, st.lists(st.integers(0, 300), max_size=8))
def test_messages_are_decoded_however_the_bytes_are_cut(one, other, cuts):
    sent = [
        Frame(Opcode.BINARY, one, fin=False),
        Frame(Opcode.PING, b"p"),
        Frame(Opcode.CONT, other),
        Frame(Opcode.BINARY, one),
    ]
    data = b"".join(frame.serialize(mask=False) for frame in sent)
    edges, decoder = [0, *sorted(cuts), None], websocket.Decoder()
    pieces = (data[start:end] for start, end in itertools.pairwise(edges))
    messages = [message for piece in pieces for message in decoder.feed(piece)]
    assert messages == [(9, b"p"), (2, one + other), (2, one)]
