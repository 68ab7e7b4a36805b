"""The exceptions and warnings of the package. Each message names the cause and the remedy."""


class LDTError(Exception):
    """Base of every error that the package raises on purpose."""


class InputError(LDTError, ValueError):
    """An array, a parameter or an option cannot be used."""


class MissingFileError(LDTError, FileNotFoundError):
    """A path to read does not exist."""


class VideoFileError(InputError):
    """A file is empty, damaged or not a video."""


class FitFileError(InputError):
    """A fit file is damaged, is not a fit, or comes from a newer release."""


class OutputError(LDTError, OSError):
    """A result cannot be written, or would overwrite an earlier one."""


class TooLargeError(LDTError, MemoryError):
    """A job would not fit in memory."""


class UnsupportedModelError(LDTError, ValueError):
    """The step methods cannot sample this PyMC model correctly."""


class ConvergenceWarning(UserWarning):
    """EM stopped early, or a layer ended up empty."""


class VideoWarning(UserWarning):
    """The video was read, but it breaks an assumption of the model."""
