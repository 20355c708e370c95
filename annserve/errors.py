"""What can go wrong, in the user's terms. Every interface shows these; anything else is a bug."""


class AnnserveError(Exception):
    """A failure whose message names the cause and the way out.

    `code` is a stable name for programs, and `field` the argument at fault, if there is one.
    """

    code = "error"

    def __init__(self, message: str, *, code: str | None = None, field: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.field = field


class InvalidInputError(AnnserveError, ValueError):
    code = "invalid_input"


class LimitError(InvalidInputError):
    code = "limit_exceeded"


class NotFoundError(AnnserveError):
    code = "not_found"


class ConflictError(AnnserveError):
    code = "conflict"


class DamagedIndexError(AnnserveError):
    code = "damaged_index"


class UnavailableError(AnnserveError):
    """The same call may succeed later."""

    code = "unavailable"
