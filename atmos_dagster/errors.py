"""The error that users are meant to see."""


class InputError(Exception):
    """A problem that the user can fix. The message names the file, the cause and the remedy."""
