"""Every expected failure: what went wrong, and what to do about it."""


class YoloRocmError(Exception):
    """The base of all errors that this package raises on purpose."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".strip()


class InputError(YoloRocmError):
    """One input cannot be read. The detector is still good for the next one."""


class SettingError(YoloRocmError, ValueError):
    """An option has a value that can never work."""


class ModelError(YoloRocmError):
    """A model or its labels cannot be used."""


class UnreachableError(ModelError):
    """A server did not deliver a model."""


class DeviceError(YoloRocmError):
    """A device or its libraries are missing or have failed."""


class OutputError(YoloRocmError):
    """A file cannot be written."""


def reason(error: BaseException) -> str:
    """Another library's error as one clause, to quote in our own message."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split())[:400].rstrip(".")


def expected(
    error: Exception, hint: str = "", kind: type[YoloRocmError] = YoloRocmError
) -> YoloRocmError:
    """The error itself if it is one of ours, and otherwise one that names it."""
    if isinstance(error, YoloRocmError):
        return error
    return kind(f"Unexpected {type(error).__name__}: {reason(error)}.", hint)
