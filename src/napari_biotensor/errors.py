"""The exceptions and warnings of this package."""


class BiotensorError(Exception):
    """Base class of all exceptions that this package raises.

    The message states the cause and, where possible, how to correct it.

    Attributes
    ----------
    reason : str
        Stable, machine-readable code such as "name_taken"; empty if the error has none.
    """

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason

    def __reduce__(self) -> tuple[object, ...]:
        # `OSError.__reduce__`, which some subclasses would inherit, can drop the attributes.
        return type(self), self.args, self.__dict__


class LinkError(BiotensorError, ValueError):
    """A link is malformed, contains credentials, or conflicts with the connection options."""


class ServerUnavailableError(BiotensorError, ConnectionError):
    """The server is unreachable, or did not respond before the timeout."""


class AuthenticationError(BiotensorError, PermissionError):
    """The token is missing, malformed or rejected, or would be sent without encryption."""


class UntrustedServerError(BiotensorError):
    """The server's TLS certificate is unknown, or differs from the trusted certificate.

    Attributes
    ----------
    reason : {"unknown_certificate", "changed_certificate"}
        Which of the two cases applies.
    fingerprint : str
        SHA-256 fingerprint, in hexadecimal, of the certificate that the server presented.
    """

    def __init__(self, message: str, reason: str = "", fingerprint: str = "") -> None:
        super().__init__(message, reason)
        self.fingerprint = fingerprint


class IncompatibleServerError(BiotensorError):
    """The server does not implement a supported protocol version, or sent an invalid response."""


class NotFoundError(BiotensorError, LookupError):
    """The requested source, tensor or path does not exist."""


class InvalidRequestError(BiotensorError, ValueError):
    """An argument is invalid, or the request exceeds a limit."""


class UnresolvedError(BiotensorError):
    """The source is a cloud placeholder whose content has not been downloaded to the server."""


class ContentChangedError(BiotensorError):
    """The tensor's content version changed after the array was opened."""


class UploadError(BiotensorError):
    """An upload was rejected, could not be stored, or is in the wrong state for the operation."""


class UploadCancelledError(UploadError):
    """The caller cancelled the upload, and it was discarded."""


class UploadWarning(UserWarning):
    """The server will drop part of an upload's metadata, or expire it earlier than requested."""


class ReadError(BiotensorError, OSError):
    """A file could not be read or decoded."""


class AbsentPlaneWarning(UserWarning):
    """Some tiles of an array were never acquired, and read as zeros."""


class ExportWarning(UserWarning):
    """Other programs will not read all of an exported file as it is on the server."""
