"""The errors that users are meant to see."""

from pathlib import Path


class InputError(Exception):
    """A problem that the user can fix. The message names the file, the cause and the remedy."""


class SettingError(InputError):
    """A setting has a value that it cannot take."""


class OpenSettingError(InputError):
    """A file leaves a setting open, and a guess could be wrong. `atmos init` asks `question`."""

    def __init__(self, message: str, setting: str, question: str) -> None:
        super().__init__(message)
        self.setting, self.question = setting, question


class DamagedError(InputError):
    """A file that the project stored is no longer as it was written."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(f"{path} is damaged, or is not the file that atmos wrote. Delete it, and run `atmos run`.")


def explain(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and the free disk space, then run again."
    if isinstance(error, MemoryError):
        return "The memory ran out. Give the machine more, or the site fewer data."
    return f"{error!r}. This may be a fault in atmos; the run's page in `atmos ui` has the traceback."
