"""The ways in which a backend fails that a caller can do something about."""

from raylog_otel.query.store import StoreError


class NoCredentials(Exception):
    """A vendor cannot be asked from here. The message says what would let it be."""


class Unavailable(StoreError):
    """The same request may work later."""


class Refused(StoreError):
    """The backend is there, and will not answer this request."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class TooLarge(Refused):
    """A reply with fewer records may pass."""


class TooLong(Refused):
    """A shorter range of time may pass."""
