"""Open Flight channels: resolve the server's address, verify it, and select its token."""

import os
from dataclasses import dataclass, field, replace
from functools import cache
from threading import Lock

from pyarrow import flight

from napari_biotensor import errors
from napari_biotensor.client.context import ClientContext
from napari_biotensor.client.transport import trust
from napari_biotensor.client.transport.environment import get_environment_token
from napari_biotensor.protocol.credentials import normalize_token
from napari_biotensor.protocol.links import Link, is_loopback
from napari_biotensor.system.server_registry import ServerRecord, find_server_record

_CHANNEL_OPTIONS = [
    # Detect an unresponsive server within 15 s, even during a call with a longer timeout.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    # Otherwise a new channel to a restarted server inherits the old channel's reconnect backoff.
    ("grpc.use_local_subchannel_pool", 1),
    # Otherwise http_proxy applies even to loopback addresses.
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", 80 * 2**20),
]


@dataclass(frozen=True)
class Credentials:
    """The token and the trust settings that the caller provided for a server."""

    token: str | None = field(default=None, repr=False)
    trust_anchor: trust.TrustAnchor | None = None
    allow_plaintext: bool = False


@dataclass(frozen=True)
class FlightChannel:
    """A Flight client, with the token for its calls."""

    client: flight.FlightClient
    token: str | None = field(repr=False)
    # The anchor against which the server was verified.
    trust_anchor: trust.TrustAnchor | None
    # The record of the user's local server, if the token was read from it.
    server_record: ServerRecord | None


class ChannelManager:
    """Opens the channel to one server on demand, and reopens it after a close or a restart."""

    def __init__(self, link: Link, credentials: Credentials, context: ClientContext) -> None:
        self.link = link.with_array_id("")
        token = credentials.token or get_environment_token(self.link)
        if token and not (link.tls or is_loopback(link.host) or credentials.allow_plaintext):
            raise errors.AuthenticationError(
                f"{self.link} is not encrypted, so anyone on the network could read the token: "
                "use its grpc+tls:// address, or accept that with allow_plaintext=True "
                "(--allow-plaintext).",
                "plaintext_token",
            )
        self._credentials = replace(credentials, token=normalize_token(token) if token else None)
        self._supervisor = context.supervisors.get(self.link)
        self._channel: FlightChannel | None = None
        self._channel_lock = Lock()
        # Whether the server was in this user's server registry when the channel was last opened.
        self.is_registered_server = False

    @property
    def portable_credentials(self) -> Credentials:
        """Credentials for another process, which may lack this one's environment and pins."""
        if channel := self._channel:
            return replace(self._credentials, trust_anchor=channel.trust_anchor)
        return self._credentials

    def get_channel(self) -> FlightChannel:
        """Return the channel, opening it if necessary. Raise `OSError` if a TLS handshake fails."""
        check_not_forked()
        if self._supervisor:
            link = self._supervisor.ensure_running(after_failure=False)
            if link and link != self.link:
                self.link = link
                self._channel = None
        with self._channel_lock:
            channel = self._channel
            # gRPC would reconnect, and send the token to any process that now has the port.
            if channel is None or (channel.server_record and not channel.server_record.is_alive()):
                channel = self._channel = self._open_channel()
            return channel

    def close_channel(self) -> None:
        """Release the channel. It closes when the calls that use it have finished."""
        self._channel = None

    def restart_server(self) -> bool:
        """Restart an unreachable server if it is supervised, and return whether it is running."""
        return bool(self._supervisor and self._supervisor.ensure_running(after_failure=True))

    def _open_channel(self) -> FlightChannel:
        target = self.link
        token = self._credentials.token
        anchor = self._credentials.trust_anchor
        record = find_server_record(target.host, target.port)
        self.is_registered_server = record is not None
        if record and bool(record.fingerprint) == target.tls and not token:
            # "localhost" has two addresses, and only the recorded one may receive the token.
            target = replace(target, host=record.host)
            token = record.token
            anchor = trust.TrustAnchor(fingerprint=record.fingerprint) if target.tls else None
        else:
            record = None
        options: dict[str, object] = {}
        if target.tls:
            anchor, options = trust.verify_server(target, anchor)
        client = flight.FlightClient(target.server_url, generic_options=_CHANNEL_OPTIONS, **options)
        return FlightChannel(client, token, anchor, record)


@cache
def _get_grpc_pid() -> int:
    """Return the id of the process that first used gRPC. A forked child inherits the value."""
    return os.getpid()


def check_not_forked() -> None:
    """Raise `BiotensorError` in a process that was forked after gRPC had been used."""
    if _get_grpc_pid() != os.getpid():
        raise errors.BiotensorError(
            "gRPC hangs in a forked process: start workers with the 'spawn' method instead.",
            "forked",
        )
