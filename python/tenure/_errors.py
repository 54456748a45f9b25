"""The exceptions. Each is an `Error` with a code, and the built-in one that fits it."""

from __future__ import annotations

import enum


class ErrorCode(enum.IntEnum):
    """The values are those of `tenure_status` in the C interface."""

    ALLOCATION_FAILED = 1
    OUT_OF_MEMORY = 2
    TOO_LARGE = 3
    NOT_ACCESSIBLE = 4
    INVALID_CONFIGURATION = 5
    INVALID_ARGUMENT = 6
    OUT_OF_BOUNDS = 7
    READ_ONLY = 8
    ALREADY_REGISTERED = 9
    NOT_REGISTERED = 10
    NOT_FOUND = 11
    OPERATION_FAILED = 12
    DRIVER = 13
    TRANSPORT = 14
    IO = 15


class Error(Exception):
    """The base of Tenure's exceptions."""

    code = ErrorCode.OPERATION_FAILED


class OutOfMemoryError(Error, MemoryError):
    """There is no room. With the code TOO_LARGE, there never will be."""

    code = ErrorCode.OUT_OF_MEMORY


class InvalidArgumentError(Error, ValueError):
    """A bad argument, spec or option, or an object that is closed."""

    code = ErrorCode.INVALID_ARGUMENT


class OutOfBoundsError(Error, IndexError):
    """A range that lies outside its memory."""

    code = ErrorCode.OUT_OF_BOUNDS


class NotFoundError(Error, LookupError):
    """A file, a block, a stream or a registration that is not there."""

    code = ErrorCode.NOT_FOUND


class AccessError(Error, BufferError):
    """Memory that is read-only, paused, or out of the caller's reach."""

    code = ErrorCode.NOT_ACCESSIBLE


class InUseError(Error, BufferError):
    """The call would take memory from under an export. Nothing has changed."""


class DriverError(Error, RuntimeError):
    """CUDA is missing, or a call to it failed."""

    code = ErrorCode.DRIVER


class TransferError(Error, OSError):
    """A file or a transport failed."""

    code = ErrorCode.IO


_TYPES: dict[ErrorCode, type[Error]] = {
    ErrorCode.ALLOCATION_FAILED: OutOfMemoryError,
    ErrorCode.OUT_OF_MEMORY: OutOfMemoryError,
    ErrorCode.TOO_LARGE: OutOfMemoryError,
    ErrorCode.NOT_ACCESSIBLE: AccessError,
    ErrorCode.INVALID_CONFIGURATION: InvalidArgumentError,
    ErrorCode.INVALID_ARGUMENT: InvalidArgumentError,
    ErrorCode.OUT_OF_BOUNDS: OutOfBoundsError,
    ErrorCode.READ_ONLY: AccessError,
    ErrorCode.ALREADY_REGISTERED: InvalidArgumentError,
    ErrorCode.NOT_REGISTERED: NotFoundError,
    ErrorCode.NOT_FOUND: NotFoundError,
    ErrorCode.DRIVER: DriverError,
    ErrorCode.TRANSPORT: TransferError,
    ErrorCode.IO: TransferError,
}


# Tracebacks and pickles name the package, and not this private module.
for _type in {ErrorCode, Error, InUseError, *_TYPES.values()}:
    _type.__module__ = "tenure"


def error_for(code: int, message: str) -> Error:
    error = _TYPES.get(ErrorCode(code), Error)(message)
    error.code = ErrorCode(code)
    return error
