"""The errors that users can act on. Each message names the cause and the fix."""


class TuDriftError(Exception):
    """Base class of every error that tu-drift raises on purpose."""


class SettingsError(TuDriftError, ValueError):
    """A setting is out of range, or contradicts another one."""


class InputError(TuDriftError, ValueError):
    """The input as a whole is unusable."""


class ModelError(TuDriftError):
    """The model cannot be opened or monitored, or is not the one that a reference was built from."""


class RecordError(InputError):
    """At least one record of a batch is invalid, or made the model fail."""


class StorageError(TuDriftError):
    """A reference, a saved state or an output folder is missing, damaged or in use."""
