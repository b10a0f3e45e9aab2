"""The Flight service: authorization, dispatch to the handlers, and error translation."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias, TypeVar
from urllib.parse import unquote

import pyarrow as pa
from google.protobuf.message import DecodeError
from pyarrow import flight

from napari_biotensor.errors import BiotensorError, InvalidRequestError, NotFoundError
from napari_biotensor.protocol import wire_pb2
from napari_biotensor.protocol.flight_errors import to_flight_error
from napari_biotensor.protocol.links import Link, is_loopback
from napari_biotensor.protocol.table_streams import ZSTD_OPTIONS
from napari_biotensor.server.catalog.tables import SCHEMAS
from napari_biotensor.server.flight import auth, tickets
from napari_biotensor.server.flight.actions import ActionRequest, StatusHandlers
from napari_biotensor.server.flight.chunk_handlers import ChunkHandlers
from napari_biotensor.server.flight.flight_info import build_flight_info
from napari_biotensor.server.flight.put_streams import CheckedStreamReader
from napari_biotensor.server.flight.roi_handlers import RoiHandlers
from napari_biotensor.server.flight.source_handlers import SourceHandlers
from napari_biotensor.server.flight.upload_handlers import UploadHandlers
from napari_biotensor.server.flight.work_handlers import WorkHandlers
from napari_biotensor.server.services import ServerServices
from napari_biotensor.server.settings import ServerSettings
from napari_biotensor.server.tensors.label_features import read_features

T = TypeVar("T")
CallContext: TypeAlias = flight.ServerCallContext

logger = logging.getLogger(__name__)


class TensorServer(flight.FlightServerBase):  # type: ignore[misc]
    """The Flight server. It accepts calls as soon as it is constructed."""

    def __init__(self, settings: ServerSettings) -> None:
        self._token = settings.token
        certificates, self.fingerprint = _load_certificates(settings)
        self.services = services = ServerServices(settings)
        catalog, tensors, uploads = services.catalog, services.tensors, services.uploads
        self._chunk_handlers = ChunkHandlers(services.chunks, tensors, uploads)
        self._roi_handlers = RoiHandlers(services.annotations, tensors, uploads)
        self._upload_handlers = UploadHandlers(uploads, tensors, writable=settings.writable)
        self._source_handlers = SourceHandlers(
            services.sources,
            services.open_sources,
            services.watcher,
            catalog,
            services.images,
            settings,
        )
        status_handlers = StatusHandlers(
            catalog,
            services.watcher,
            services.annotations,
            services.chunks.reader,
            writable=settings.writable,
        )
        work_handlers = WorkHandlers(
            services.unattached, tensors, services.watcher, writable=settings.writable
        )
        self._actions = (
            status_handlers.actions
            | work_handlers.actions
            | self._source_handlers.actions
            | self._upload_handlers.actions
        )
        location = Link(settings.host, settings.port, settings.uses_tls).server_url
        middleware = {auth.MIDDLEWARE_KEY: auth.TokenMiddlewareFactory(settings.token)}
        try:
            super().__init__(location, tls_certificates=certificates, middleware=middleware)
        except pa.ArrowException as error:
            self.services.close()
            raise BiotensorError(
                f"Cannot listen on {location}; the port may be in use, or the host not an address "
                "of this machine: choose another --port or --host."
            ) from error
        self.link = Link(settings.host, self.port, settings.uses_tls)

    def close(self) -> None:
        """Wait for the running calls, then stop."""
        self.shutdown()
        self._source_handlers.close()
        self.services.close()

    def list_actions(self, context: CallContext) -> list[tuple[str, str]]:
        with _translate_errors():
            _check_token(context)
            return [(name, action.description) for name, action in self._actions.items()]

    def do_action(self, context: CallContext, action: flight.Action) -> Iterator[bytes]:
        with _translate_errors():
            if action.type != "health":
                _check_token(context)
            if action.type not in self._actions:
                # The official client matches on the words "Unknown action".
                raise InvalidRequestError(f"Unknown action {action.type!r}.", "unknown_action")
            request = ActionRequest(action.body.to_pybytes(), _is_local_peer(context))
            return _translate_stream_errors(self._actions[action.type].handler(request))

    def list_flights(self, context: CallContext, criteria: bytes) -> list[flight.FlightInfo]:
        with _translate_errors():
            _check_token(context)
            return [_build_table_info(name) for name in sorted(SCHEMAS)]

    def get_flight_info(
        self, context: CallContext, descriptor: flight.FlightDescriptor
    ) -> flight.FlightInfo:
        with _translate_errors():
            _check_token(context)
            if descriptor.descriptor_type == flight.DescriptorType.PATH:
                return _build_table_info(b"/".join(descriptor.path).decode(errors="replace"))
            request = wire_pb2.FlightRequest.FromString(descriptor.command)
            if not request.HasField("tensor_read"):
                raise InvalidRequestError("FlightRequest.tensor_read must be set.", "bad_request")
            return build_flight_info(
                request.tensor_read, self.services.tensors, self.services.uploads, self._token
            )

    def do_get(self, context: CallContext, flight_ticket: flight.Ticket) -> flight.FlightDataStream:
        with _translate_errors():
            ticket = wire_pb2.TensorTicket.FromString(flight_ticket.ticket)
            if not _is_authenticated(context) and not tickets.has_valid_grant(
                ticket, self._token or ""
            ):
                raise auth.make_token_error()
            if ticket.HasField("catalog_query"):
                return flight.RecordBatchStream(
                    self.services.catalog.run_query(ticket.catalog_query.sql)
                )
            if ticket.features_of:
                return self._read_features(ticket.features_of)
            if ticket.HasField("roi_read"):
                return self._roi_handlers.read_rois(ticket.roi_read)
            schema, batches, options = self._chunk_handlers.open_stream(
                ticket, context.is_cancelled, is_local=_is_local_peer(context)
            )
            return flight.GeneratorStream(schema, _translate_stream_errors(batches), options)

    def do_put(
        self,
        context: CallContext,
        descriptor: flight.FlightDescriptor,
        reader: flight.MetadataRecordBatchReader,
        writer: flight.FlightMetadataWriter,
    ) -> None:
        with _translate_errors():
            _check_token(context)
            command = wire_pb2.PutCommand.FromString(descriptor.command or b"")
            reply: bytes | None = None
            row_reader = CheckedStreamReader(reader, context.is_cancelled)
            if command.HasField("roi_put"):
                reply = self._roi_handlers.put_rois(command.roi_put, row_reader)
            elif command.HasField("roi_delete"):
                reply = self._roi_handlers.delete_rois(command.roi_delete, row_reader)
            elif command.features_of:
                self._upload_handlers.put_features(command, row_reader)
            else:
                reply = self._upload_handlers.put_chunk(command, reader)
            if reply is not None:
                with suppress(OSError):  # The client has disconnected.
                    writer.write(reply)

    def _read_features(self, array_id: str) -> flight.FlightDataStream:
        served = self.services.tensors.find_tensor(array_id)
        self.services.uploads.check_readable(served.array_id)
        if (table := read_features(served)) is None:
            raise NotFoundError(f"{array_id!r} has no feature table.", "no_features")
        return flight.RecordBatchStream(table, ZSTD_OPTIONS)


def _load_certificates(settings: ServerSettings) -> tuple[list[tuple[bytes, bytes]], str]:
    """Return Flight's `tls_certificates` and the fingerprint. Both are empty without TLS."""
    if not settings.uses_tls:
        return [], ""
    from napari_biotensor.server.flight import tls

    if settings.tls_files:
        certificate = tls.load_certificate(*settings.tls_files)
    else:
        certificate = tls.load_or_create_certificate(settings.state_directory, settings.host)
    return [(certificate.chain_pem, certificate.key_pem)], certificate.fingerprint


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert exceptions to Flight errors. Any other type sends its traceback to the client."""
    try:
        yield
    except flight.FlightError:
        raise
    except BiotensorError as error:
        raise to_flight_error(error) from None
    except DecodeError:
        request_error = InvalidRequestError(
            "The request is not a valid protobuf message.", "bad_request"
        )
        raise to_flight_error(request_error) from None
    except Exception as error:
        logger.exception("A request failed")
        internal_error = BiotensorError(
            f"The server failed with a {type(error).__name__}: see its log."
        )
        raise to_flight_error(internal_error) from None


def _translate_stream_errors(items: Iterator[T]) -> Iterator[T]:
    with _translate_errors():
        yield from items


def _is_authenticated(context: CallContext) -> bool:
    return bool(context.get_middleware(auth.MIDDLEWARE_KEY).is_authenticated)


def _check_token(context: CallContext) -> None:
    if not _is_authenticated(context):
        raise auth.make_token_error()


def _is_local_peer(context: CallContext) -> bool:
    # The peer has the form "ipv4:127.0.0.1:port" or "ipv6:%5B::1%5D:port".
    host = unquote(context.peer()).partition(":")[2].rpartition(":")[0]
    return is_loopback(host.strip("[]").removeprefix("::ffff:"))


def _build_table_info(name: str) -> flight.FlightInfo:
    if name not in SCHEMAS:
        raise NotFoundError(
            f"There is no table {name!r}; expected one of {sorted(SCHEMAS)}.", "unknown_table"
        )
    query = wire_pb2.CatalogQuery(sql=f"SELECT * FROM {name}")
    ticket = wire_pb2.TensorTicket(catalog_query=query).SerializeToString()
    descriptor = flight.FlightDescriptor.for_path(name)
    return flight.FlightInfo(SCHEMAS[name], descriptor, [flight.FlightEndpoint(ticket, [])], -1, -1)
