"""Serves a machine's API as gRPC over TLS."""

import asyncio
import socket
from functools import cached_property, partial

from grpclib.const import Cardinality, Handler
from grpclib.server import Server

from tests.lab.talos import credentials
from tests.lab.talos.apid import Apid
from tests.lab.talos.calls import METHODS
from tests.lab.talos.tls import TlsConnection
from tests.lab.talos.wire import RawCodec


class Disconnect(Exception):
    """Raised by a hook, it drops the connection with no reply."""


class Listener(Apid):
    def __init__(self, machine):
        super().__init__(machine)
        self._socket, self._connections = None, set()
        self._grpc = Server([self], codec=RawCodec())

    def __mapping__(self):
        return {
            path: Handler(partial(self._serve, path), Cardinality.UNARY_STREAM, None, None)
            for path in METHODS
        }

    def follow(self):
        """Listens for as long as the machine can be reached."""
        machine, loop = self._machine, asyncio.get_running_loop()
        if machine.reachable and not self._socket:
            self._socket = socket.create_server((machine.host, self._cluster.port))
            self._socket.setblocking(False)
            loop.add_reader(self._socket, self._accept)
        if not machine.reachable and self._socket:
            loop.remove_reader(self._socket)
            self._socket.close()
            self._socket = None
        if not machine.powered or (machine.cut_off and not machine.keeps_connections):
            for connection in list(self._connections):
                connection.abort()

    def _accept(self):
        try:
            accepted, _ = self._socket.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # As Go does.
        machine = self._machine
        context = self._maintenance_context if machine.maintenance else self._context
        # grpclib has no public way to serve a connection that it did not accept.
        serve = self._grpc._protocol_factory
        connection = TlsConnection(None if machine.silent else context, serve, self._connections)
        loop = asyncio.get_running_loop()
        self._cluster.spawn(loop.connect_accepted_socket(lambda: connection, accepted))

    @cached_property
    def _context(self):
        return credentials.server_context(
            self._cluster.ca, [self._machine.name, self._machine.host]
        )

    @cached_property
    def _maintenance_context(self):
        return credentials.maintenance_context(self._machine.host)

    async def _serve(self, path, stream):
        data, certificate = await stream.recv_message(), stream.peer.cert()
        subject = (certificate or {}).get("subject", ())
        roles = {value for part in subject for key, value in part if key == "organizationName"}
        node, nodes = stream.metadata.get("node"), stream.metadata.getall("nodes", None)
        try:
            if not self._machine.powered:  # it was still being accepted as the machine went down
                raise Disconnect
            replies = await self.reply(path, data, roles, node, nodes)
        except Disconnect:
            stream.peer._transport.abort()
            await asyncio.Event().wait()  # The lost connection cancels this.
        except Exception as error:
            self._cluster.failed(error)
            raise
        for reply in replies:
            await stream.send_message(reply)
