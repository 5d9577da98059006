"""The errors that evalray raises. Each message names the place, the cause and the way out."""


class EvalrayError(Exception):
    """Base of every error that is meant to be read by a user."""


class UsageError(EvalrayError, ValueError):
    """Bad usage or configuration. The command line exits with 2."""


class DatasetError(UsageError):
    """A dataset cannot be read as it stands."""


class StoreError(EvalrayError):
    """The run folder cannot be read or written."""


class ModelError(EvalrayError):
    """A model call failed for good."""


class RunUnfinished(EvalrayError):
    """The run stopped with work left. What it finished is stored at `path`."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped the run. What it finished is stored at `path`."""

    def __init__(self, path: str = "") -> None:
        super().__init__(path)
        self.path = path
