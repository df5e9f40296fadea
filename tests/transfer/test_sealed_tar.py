import asyncio

import pytest

from cosmic.protocol.errors import Invalid
from cosmicd.transfer import sealed_tar

STREAMS = {"a": b"0123456789" * 2, "empty": b"", "b": b"x" * 8}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(sealed_tar, "PART_BYTES", 8)


async def written():
    writer, parts = sealed_tar.Writer(), []
    for name, content in STREAMS.items():
        parts += [part async for part in writer.stream(name, sealed_tar.once(content))]
    return [*parts, await writer.end()]


async def read(file):
    reader = sealed_tar.Reader(sealed_tar.once(file))
    found = {name: await reader.whole(name, 100) for name in STREAMS}
    await reader.end()
    return found


def test_streams_come_back_and_any_cut_change_or_reordering_is_refused():
    async def story():
        parts = await written()
        whole = b"".join(parts)
        assert await read(whole) == STREAMS
        places = range(0, len(whole), 13)
        damaged = [whole[:n] for n in places] + [whole + b"\0"]
        damaged += [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in places]
        damaged += [b"".join(parts[:n] + parts[n + 1 :]) for n in range(len(parts))]
        damaged += [b"".join([parts[1], parts[0], *parts[2:]])]
        for file in damaged:
            with pytest.raises(Invalid):
                await read(file)

    asyncio.run(story())
