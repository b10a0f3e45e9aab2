"""Make Flight calls to one server with timeouts, and translate failures to `BiotensorError`."""

import json
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from functools import lru_cache, partial
from itertools import islice
from threading import current_thread, main_thread
from typing import Any, TypeVar

import pyarrow as pa
from google.protobuf.message import DecodeError, Message
from pyarrow import flight

from napari_biotensor import errors
from napari_biotensor.client.context import ClientContext, get_default_context
from napari_biotensor.client.scheduling.traffic import ServerTraffic
from napari_biotensor.client.transport.channel import ChannelManager, Credentials, FlightChannel
from napari_biotensor.core import grid
from napari_biotensor.core.downsampling import NEAREST
from napari_biotensor.core.grid import Box
from napari_biotensor.core.pyramid import Level
from napari_biotensor.protocol import extensions, wire_pb2
from napari_biotensor.protocol.chunks.plain import CHUNK_FORMAT, CHUNK_FORMAT_KEY
from napari_biotensor.protocol.flight_errors import (
    READ_ONLY,
    extract_server_message,
    from_flight_error,
)
from napari_biotensor.protocol.links import Link, is_loopback
from napari_biotensor.protocol.table_streams import (
    MAX_TABLE_BYTES,
    ZSTD_OPTIONS,
    read_bounded_table,
)
from napari_biotensor.system.allocator import supports_memfd
from napari_biotensor.system.cancellation import CancellationToken
from napari_biotensor.system.retry import call_with_retries
from napari_biotensor.system.thread_pool import run_in_background

T = TypeVar("T")
M = TypeVar("M", bound=Message)
# Called with a `FlightClient` and the `FlightCallOptions`.
FlightCall = Callable[[Any, Any], T]

DEFAULT_TIMEOUT = 30.0
# Values of `ServerUnavailableError.reason`.
UNREACHABLE = "unreachable"
DEADLINE = "deadline"
HEALTH_TIMEOUT = 4.0
_SUPPORTED_PROTOCOLS = (2, 3)
# For a stream that takes long to send or to prepare, such as a million annotations.
BULK_TIMEOUT = 1800.0
# The duration of such a stream after which the server is checked.
_LIVENESS_CHECK_DELAY = 0.5
# By default, the timeout of a put is extended by the time needed to send its batch at this rate.
_MIN_UPLOAD_BYTES_PER_SECOND = 1e5


class Connection:
    """A thread-safe connection to one server. It can be pickled, and reconnects on first use."""

    def __init__(
        self,
        link: Link,
        context: ClientContext,
        credentials: Credentials | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self.context = context
        self.timeout = timeout
        self._channel_manager = ChannelManager(link, credentials or Credentials(), context)
        self.traffic = context.traffic_by_address.setdefault(link.address, ServerTraffic())
        # None until the server has answered `health`.
        self._extensions: frozenset[str] | None = None

    @property
    def link(self) -> Link:
        """The server's link. It can change when a supervised server is restarted."""
        return self._channel_manager.link

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_shared_connection, (
            self.link,
            self._channel_manager.portable_credentials,
            self.timeout,
        )

    def __repr__(self) -> str:
        return f"Connection({self.link.server_url!r})"

    def close(self) -> None:
        """Close the channel once the running calls have finished. A later call reconnects."""
        self._channel_manager.close_channel()

    def supports(self, extension: str) -> bool:
        """Return whether the server announces `extension`, a name in `protocol.extensions`."""
        if self._extensions is None:
            self.fetch_health()
        return extension in (self._extensions or ())

    @property
    def is_local(self) -> bool:
        """Whether the server has a loopback address."""
        return is_loopback(self.link.host)

    @property
    def is_own_server(self) -> bool:
        """Whether this user runs the server on this machine."""
        return self._channel_manager.is_registered_server

    @property
    def supports_shared_memory(self) -> bool:
        return self.is_own_server and supports_memfd()

    def fetch_health(self) -> dict[str, Any]:
        """Fetch the server's status. Raise `IncompatibleServerError` if it is not supported."""
        try:
            start_time = time.perf_counter()
            (reply,) = self.stream_action("health", timeout=min(self.timeout, HEALTH_TIMEOUT))
            self.traffic.record_call(time.perf_counter() - start_time)
            health = json.loads(reply)
            protocol = health.get("protocol", 1) if "status" in health else None
        except (errors.ReadError, ValueError, TypeError, AttributeError, RecursionError):
            protocol = None
        if protocol is None:
            raise self._make_not_tensor_server_error()
        if protocol not in _SUPPORTED_PROTOCOLS:
            outdated_side = "the server" if protocol == 1 else "napari-biotensor"
            raise errors.IncompatibleServerError(
                f"{self.link} uses protocol {protocol!r:.20}; expected 2 or 3: "
                f"upgrade {outdated_side}."
            )
        self._extensions = _parse_extensions(health)
        return dict(health)

    def check_token(self) -> None:
        """Raise `AuthenticationError` unless the server accepts the token, or requires none."""
        self._call_unary(lambda client, options: client.list_actions(options))

    def stream_action(
        self, name: str, body: bytes = b"", timeout: float | None = None
    ) -> Generator[bytes]:
        """Call the action `name`, and yield its replies. Closing the generator cancels it."""

        def read_replies(client: Any, options: Any) -> Iterator[bytes]:
            for result in client.do_action(flight.Action(name, body), options):
                yield result.body.to_pybytes()

        return self._call_streaming(read_replies, timeout)

    def call_action(
        self, name: str, request: Message, reply_type: type[M], timeout: float | None = None
    ) -> M:
        """Call the action `name`, and parse its single reply as `reply_type`."""
        reply = b"".join(self.stream_action(name, request.SerializeToString(), timeout))
        return self.parse_message(reply_type, reply)

    def parse_message(self, message_type: type[M], content: bytes) -> M:
        """Parse a protobuf reply. Raise `IncompatibleServerError` if it is malformed."""
        try:
            return message_type.FromString(content)
        except DecodeError as error:
            raise self.make_protocol_error(error) from error

    def get_flight_info(
        self, request: wire_pb2.TensorReadOption
    ) -> tuple[wire_pb2.TensorDescriptor, flight.FlightInfo]:
        """Call GetFlightInfo, and return the parsed descriptor and the complete reply."""
        command = wire_pb2.FlightRequest(tensor_read=request).SerializeToString()

        def request_info(client: Any, options: Any) -> tuple[wire_pb2.TensorDescriptor, Any]:
            start_time = time.perf_counter()
            info = client.get_flight_info(flight.FlightDescriptor.for_command(command), options)
            self.traffic.record_call(time.perf_counter() - start_time)
            chunk_format = (info.schema.metadata or {}).get(CHUNK_FORMAT_KEY)
            if chunk_format != CHUNK_FORMAT:
                raise errors.IncompatibleServerError(
                    f"{self.link} uses chunk format {chunk_format!r:.20}; "
                    f"expected {CHUNK_FORMAT!r}: upgrade the older of the server and the client."
                )
            content = info.descriptor.command or b""
            return self.parse_message(wire_pb2.TensorDescriptor, content), info

        return self._call_unary(request_info)

    def plan_chunks(
        self, array_id: str, box: Box | None, level: Level | None = None, *, with_stub: bool = False
    ) -> tuple[wire_pb2.TensorDescriptor, flight.FlightInfo]:
        """Request the endpoints of the chunks in `box`, in level-0 pixels; None means all."""
        slice_hint = (
            wire_pb2.SliceHint(start=grid.get_box_start(box), stop=grid.get_box_stop(box))
            if box
            else None
        )
        request = wire_pb2.TensorReadOption(
            array_id=array_id,
            slice_hint=slice_hint,
            scale_hint=level.factors if level else (),
            reduction_method=level.method if level else NEAREST,
        )
        request.fields.paths.append("endpoints")
        if with_stub:
            request.fields.paths.append("ticket_stub")
        return self.get_flight_info(request)

    def stream_messages(
        self,
        ticket: bytes,
        timeout: float,
        cancellation: CancellationToken,
        on_open: Callable[[], None] = lambda: None,
    ) -> Iterator[flight.FlightStreamChunk]:
        """Call DoGet with `ticket`, and yield the messages. `on_open` precedes the first.

        Raise `CancelledError` once `cancellation` is cancelled.
        """

        def read_messages(client: Any, options: Any) -> Iterator[flight.FlightStreamChunk]:
            cancellation.raise_if_cancelled()
            reader = client.do_get(flight.Ticket(ticket), options)
            cancellation.add_callback(reader.cancel)
            on_open()
            try:
                # `read_all` is avoided: cancelling it raises KeyboardInterrupt in the main thread.
                yield from reader
            except flight.FlightCancelledError:
                cancellation.raise_if_cancelled()
                raise
            except GeneratorExit:  # Otherwise the reader would wait for the rest of the stream.
                reader.cancel()
                raise

        return self._call_streaming(read_messages, timeout)

    def fetch_table(self, ticket: bytes, timeout: float | None = None) -> pa.Table:
        """Call DoGet with `ticket`, and return the result as one table of at most 1 GiB."""
        return self.read_stream(
            ticket,
            lambda reader: read_bounded_table(reader, MAX_TABLE_BYTES, self.make_size_error()),
            timeout,
        )

    def read_stream(
        self, ticket: bytes, read: Callable[[flight.FlightStreamReader], T], timeout: float | None
    ) -> T:
        """Call DoGet with `ticket`, and return the result of `read`.

        Despite a longer `timeout`, a frozen server fails the call after the connection's own.
        """

        def open_and_read(client: Any, options: Any) -> T:
            return read(client.do_get(flight.Ticket(ticket), options))

        if timeout is None:
            return self._call_unary(open_and_read)
        call = run_in_background(partial(self._call_unary, open_and_read, timeout))
        if not wait([call], _LIVENESS_CHECK_DELAY).done:
            check = run_in_background(lambda: list(self.stream_action("health")))
            futures: list[Future[Any]] = [call, check]
            if call not in wait(futures, return_when=FIRST_COMPLETED).done:
                check.result()
        return call.result()

    def put_batch(
        self,
        command: wire_pb2.PutCommand,
        batch: pa.RecordBatch | pa.Table,
        timeout: float | None = None,
        *,
        compress: bool = False,
    ) -> bytes | None:
        """Send one batch, and return the reply once the server has acknowledged it."""
        descriptor = flight.FlightDescriptor.for_command(command.SerializeToString())

        def write_batch(client: Any, options: Any) -> bytes | None:
            writer, reader = client.do_put(descriptor, batch.schema, options)
            with writer:
                writer.write(batch)
                writer.done_writing()
                reply = reader.read()
            return None if reply is None else bytes(reply)

        default_timeout = self.timeout + batch.nbytes / _MIN_UPLOAD_BYTES_PER_SECOND
        return self._call_unary(write_batch, timeout or default_timeout, compress=compress)

    def make_size_error(self) -> errors.IncompatibleServerError:
        return self.make_protocol_error("a table of more than 1 GiB")

    def make_timeout_error(self, timeout: float) -> errors.ServerUnavailableError:
        return errors.ServerUnavailableError(
            f"{self.link} did not answer within {timeout:.0f} s: check the server and the network.",
            DEADLINE,
        )

    def make_protocol_error(self, cause: Exception | str) -> errors.IncompatibleServerError:
        """Return the error for an invalid reply, which `cause` describes."""
        detail = extract_server_message(cause)
        return errors.IncompatibleServerError(f"{self.link} sent an invalid reply: {detail:.200}.")

    def _call_unary(
        self, call: FlightCall[T], timeout: float | None = None, *, compress: bool = False
    ) -> T:
        replies = self._call_streaming(
            lambda client, options: [call(client, options)], timeout, compress=compress
        )
        # Python cannot handle Ctrl+C while its main thread is inside a Flight call.
        if current_thread() is main_thread():
            return run_in_background(lambda: list(replies)).result()[0]
        (result,) = replies
        return result

    def _call_streaming(
        self, call: FlightCall[Iterable[T]], timeout: float | None, *, compress: bool = False
    ) -> Generator[T]:
        """Yield the replies. A call that got none is retried if its server can be restarted."""

        def start_stream() -> tuple[list[T], Generator[T]]:
            replies = self._attempt_call(call, timeout or self.timeout, compress=compress)
            return list(islice(replies, 1)), replies

        first_reply, replies = call_with_retries(
            start_stream,
            delays=[0],
            should_retry=lambda error: (
                error.reason == UNREACHABLE and self._channel_manager.restart_server()
            ),
        )
        with closing(replies):
            if first_reply:
                yield first_reply.pop()
            yield from replies

    def _attempt_call(
        self, call: FlightCall[Iterable[T]], timeout: float, *, compress: bool
    ) -> Generator[T]:
        channel = self._get_channel()
        headers = [(b"authorization", f"Bearer {channel.token}".encode())] if channel.token else []
        options = flight.FlightCallOptions(timeout, ZSTD_OPTIONS if compress else None, headers)
        try:
            yield from call(channel.client, options)
        except errors.BiotensorError:
            raise
        except flight.FlightError as error:
            raise self._translate_error(error, channel, timeout) from error
        except pa.ArrowNotImplementedError as error:
            raise self._make_not_tensor_server_error() from error
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise self.make_protocol_error(error) from error

    def _get_channel(self) -> FlightChannel:
        try:
            return self._channel_manager.get_channel()
        except errors.BiotensorError:
            raise
        except (OSError, UnicodeError, pa.ArrowException) as error:
            raise self._make_unreachable_error() from error

    def _translate_error(
        self, error: flight.FlightError, channel: FlightChannel, timeout: float
    ) -> errors.BiotensorError:
        server_error = from_flight_error(error)
        # Our server's errors have details. This one is from a proxy that has lost its server.
        is_reset = isinstance(error, flight.FlightInternalError) and not error.extra_info
        if is_reset and extensions.ENCODED_CHUNKS in (self._extensions or ()):
            server_error = None
        if (
            isinstance(server_error, errors.AuthenticationError)
            and server_error.reason != READ_ONLY
        ):
            # The user's local server may have registered a token since the channel was opened.
            self._channel_manager.close_channel()
            problem = "refused the token" if channel.token else "needs a token"
            return errors.AuthenticationError(
                f"{self.link} {problem}: get one from its owner, and enter it in the Biotensor "
                "browser or pass it as token= (--token-file).",
                "bad_token",
            )
        if server_error is not None:
            return server_error
        self._channel_manager.close_channel()
        if isinstance(error, flight.FlightTimedOutError):
            return self.make_timeout_error(timeout)
        if self.link.tls:
            # gRPC reports a changed certificate as an unreachable server. Reopening the channel
            # raises `UntrustedServerError` in that case.
            self._get_channel()
        return self._make_unreachable_error()

    def _make_unreachable_error(self) -> errors.ServerUnavailableError:
        if self._extensions is not None:  # The server has replied before, so the address is valid.
            return errors.ServerUnavailableError(
                f"{self.link} no longer answers: check the server and the network.", UNREACHABLE
            )
        other_scheme = "grpc://" if self.link.tls else "grpc+tls://"
        return errors.ServerUnavailableError(
            f"No image server answers at {self.link}: check that it is running, that the address "
            f"is correct, and whether it requires {other_scheme} instead.",
            UNREACHABLE,
        )

    def _make_not_tensor_server_error(self) -> errors.IncompatibleServerError:
        return errors.IncompatibleServerError(
            f"{self.link} is not a tensor server: check the address and the port."
        )


@lru_cache(32)
def _get_shared_connection(link: Link, credentials: Credentials, timeout: float) -> Connection:
    """Unpickle a connection. Cached, so that the tasks of a dask graph share one channel."""
    return Connection(link, get_default_context(), credentials, timeout)


def _parse_extensions(health: dict[str, Any]) -> frozenset[str]:
    names = health.get("extensions")
    extension_names = set(map(str, names)) if isinstance(names, list) else set()
    if health.get(extensions.TICKET_STUBS):
        extension_names.add(extensions.TICKET_STUBS)
    return frozenset(extension_names)
