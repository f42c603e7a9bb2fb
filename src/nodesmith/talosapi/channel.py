"""One gRPC connection to a machine. This is the only module that reaches into grpclib."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from typing import Any, cast

from grpclib.client import Channel, Handler
from grpclib.const import Cardinality
from grpclib.protocol import H2Protocol
from h2.settings import SettingCodes

from nodesmith.talosapi.methods import TalosMethod

MAX_REPLY_SIZE = 16 * 2**20
MAX_MESSAGES = 100_000  # in one reply; even an empty one takes memory
_TICK = 0.1  # seconds


class ReplyTooLarge(Exception):
    """Its text is the limit."""


@asynccontextmanager
async def _deadline(seconds: float) -> AsyncIterator[None]:
    """Counts in ticks, which stretch while this process is too busy to listen.

    Otherwise a process that is short of CPU, and dials a whole fleet, would call all of it dead.
    """
    loop = asyncio.get_running_loop()
    timer: asyncio.Handle

    def tick(left: float) -> None:
        nonlocal timer
        if left > 0:
            timer = loop.call_later(min(left, _TICK), tick, left - _TICK)
        else:
            timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_soon(tick, seconds)
        try:
            yield
        finally:
            timer.cancel()


class _BatchingTransport:
    """Joins the frames of one turn of the loop. grpclib would encrypt and send each by itself."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._frames = transport, bytearray()
        self.get_extra_info, self.is_closing = transport.get_extra_info, transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._frames:
            asyncio.get_running_loop().call_soon(self._flush)
        self._frames += data

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        frames, self._frames = self._frames, bytearray()
        if frames and not self.is_closing():
            self._transport.write(frames)


class _TalosProtocol(H2Protocol):
    def connection_made(self, transport: Any) -> None:
        super().connection_made(cast(asyncio.Transport, _BatchingTransport(transport)))
        # An error is sent as a header, and may hold a whole config's diff.
        http2 = self.connection._connection
        http2.update_settings({SettingCodes.MAX_HEADER_LIST_SIZE: MAX_REPLY_SIZE})
        self.connection.flush()
        # Huffman coding in Python costs more than the few bytes that it saves.
        http2.encoder.encode = partial(http2.encoder.encode, huffman=False)  # type: ignore[method-assign]


def _limit(stream: Any) -> None:
    """Counts bytes before they are read. grpclib would first hold a message of any length."""
    receive, left = stream.recv_data, MAX_REPLY_SIZE

    async def within_limit(size: int) -> Any:
        nonlocal left
        if (left := left - size) < 0:
            raise ReplyTooLarge(f"{MAX_REPLY_SIZE >> 20} MiB")
        return await receive(size)

    stream.recv_data = within_limit


class TalosChannel(Channel):
    """Never connects again, so that all answers come from one boot of one machine."""

    _used = False

    async def _create_connection(self) -> H2Protocol:
        used, self._used = self._used, True
        protocol = None if used else await super()._create_connection()
        if protocol is None or protocol.handler.connection_lost:  # type: ignore[attr-defined]
            raise ConnectionResetError("the connection was lost")
        return protocol

    def _protocol_factory(self) -> H2Protocol:
        return _TalosProtocol(Handler(), self._config, self._h2_config)

    async def hear_refusal(self) -> None:
        """Raises the TLS alert with which the machine refuses this client, if it does.

        TLS 1.3 refuses a client only after the handshake. Go then resets a connection that was
        written to, and the alert is lost. So this makes one that only listens.
        """
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(1):
                reader, writer = await asyncio.open_connection(
                    self._host, self._port, ssl=self._ssl
                )
                with closing(writer):
                    await reader.read(1)

    async def call(self, method: TalosMethod, node: str | None, **fields: Any) -> list[Any]:
        """Gives every reply. On the wire, a unary call is a stream with one."""
        metadata = {"node": node} if node else None
        request = self.request(
            method.path, Cardinality.UNARY_STREAM, method.request, method.reply, metadata=metadata
        )
        async with _deadline(method.seconds), request as stream:
            await stream.send_message(method.request(**fields), end=True)
            async with asyncio.timeout(method.silent_seconds):
                await stream.recv_initial_metadata()
            _limit(stream._stream)
            replies = []
            async for reply in stream:
                replies.append(reply)
                if len(replies) > MAX_MESSAGES:
                    raise ReplyTooLarge(f"{MAX_MESSAGES:,} messages")
            # Left to itself, grpclib skips the status if the connection is closing.
            await stream.recv_trailing_metadata()
        return replies
