"""Convert between `BiotensorError` and Flight errors, which carry a code in `extra_info`."""

import json

from pyarrow import flight

from napari_biotensor import errors

# gRPC corrupts error messages of more than a few kB.
_MAX_MESSAGE_BYTES = 1200
_STALE_VERSION_REASON = "stale_content_version"

# For these reasons, the official client expects a specific Flight error class.
READ_ONLY = "read_only"
UPLOAD_SEALED = "upload_sealed"
UPLOAD_DISCARDED = "upload_discarded"
_UPLOAD_STATE_BY_REASON = {UPLOAD_SEALED: "READY", UPLOAD_DISCARDED: "DISCARDED"}

# Each entry is an exception class, its Flight error class, and its code.
_ERROR_MAPPINGS: list[tuple[type[errors.BiotensorError], type[flight.FlightError], str]] = [
    (errors.AuthenticationError, flight.FlightUnauthenticatedError, "UNAUTHENTICATED"),
    (errors.NotFoundError, flight.FlightServerError, "NOT_FOUND"),
    (errors.ContentChangedError, flight.FlightServerError, "NOT_FOUND"),
    (errors.InvalidRequestError, flight.FlightServerError, "INVALID_ARGUMENT"),
    (errors.UnresolvedError, flight.FlightUnavailableError, "UNAVAILABLE"),
    (errors.ServerUnavailableError, flight.FlightUnavailableError, "ABORTED"),
    (errors.UploadError, flight.FlightServerError, "FAILED_PRECONDITION"),
    (errors.ReadError, flight.FlightInternalError, "INTERNAL"),
]


def to_flight_error(error: errors.BiotensorError) -> flight.FlightError:
    """Return the Flight error that a server sends for `error`."""
    flight_class, code = _get_flight_class_and_code(error)
    reason = (
        _STALE_VERSION_REASON if isinstance(error, errors.ContentChangedError) else error.reason
    )
    message = str(error).encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    details = {"code": code, "reason": reason}
    if reason == READ_ONLY:
        flight_class = flight.FlightUnauthenticatedError
    elif reason in _UPLOAD_STATE_BY_REASON:
        flight_class = flight.FlightCancelledError
        details |= {"state": _UPLOAD_STATE_BY_REASON[reason], "detail": message[:100]}
    return flight_class(message, json.dumps(details).encode())


def from_flight_error(error: flight.FlightError) -> errors.BiotensorError | None:
    """Convert an error that a server sent. Return None for a transport failure."""
    details = _parse_extra_info(error)
    reason = str(details.get("reason", ""))
    message = extract_server_message(error)
    if reason == _STALE_VERSION_REASON:
        return errors.ContentChangedError(message, reason)
    if reason in _UPLOAD_STATE_BY_REASON:
        return errors.UploadError(message, reason)
    for error_class, _, code in _ERROR_MAPPINGS:
        if details.get("code") == code:
            return error_class(message, reason)
    if isinstance(error, flight.FlightUnauthenticatedError | flight.FlightUnauthorizedError):
        return errors.AuthenticationError(message, reason)
    if isinstance(error, flight.FlightServerError):
        return errors.InvalidRequestError(message, reason)
    if isinstance(error, flight.FlightInternalError):
        return errors.ReadError(message, reason)
    return None


def extract_server_message(error: Exception | str) -> str:
    """Return the message of `error` without the prefix and debug context of Arrow and gRPC."""
    text = str(error).partition(". Detail:")[0].partition(". gRPC client debug context")[0]
    return " ".join(text.rpartition(" error, with message: ")[2].split())


def _get_flight_class_and_code(
    error: errors.BiotensorError,
) -> tuple[type[flight.FlightError], str]:
    for error_class, flight_class, code in _ERROR_MAPPINGS:
        if isinstance(error, error_class):
            return flight_class, code
    return flight.FlightInternalError, "INTERNAL"


def _parse_extra_info(error: flight.FlightError) -> dict[str, object]:
    try:
        details = json.loads(error.extra_info)
    except ValueError:
        return {}
    return details if isinstance(details, dict) else {}
