"""The configuration of a server."""

from dataclasses import dataclass, field
from pathlib import Path

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol.links import is_loopback


@dataclass(frozen=True)
class ServerSettings:
    """The options of `napari-biotensor serve`. A host other than loopback requires a token."""

    locations: tuple[str, ...]
    # Holds the persistent data: uploads, annotations, the token and the self-signed certificate.
    state_directory: Path
    host: str = "127.0.0.1"
    port: int = 0
    token: str | None = field(default=None, repr=False)
    writable: bool = False
    allow_add: bool = False
    # The certificate file and key file to use instead of a self-signed certificate.
    tls_files: tuple[Path, Path] | None = None
    # Lists the roots that were added at run time, for a restart after a crash.
    added_roots_file: Path | None = None
    copy_personal_work: bool = False
    # Whether it serves only the user who started it, who may add URLs and ask for paths.
    is_personal: bool = False

    def __post_init__(self) -> None:
        if not (self.token or is_loopback(self.host)):
            raise InvalidRequestError(
                f"A token is required, because host={self.host!r} is not a loopback address: "
                "omit --no-token."
            )

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls_files) or not is_loopback(self.host)
