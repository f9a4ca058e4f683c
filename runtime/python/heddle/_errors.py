"""The two ways in which a call fails."""


class InputError(ValueError):
    """A file, a name or a value is wrong. The command line exits with 2 for these."""

    __module__ = "heddle"


class RunError(RuntimeError):
    """A device is missing, memory ran out, or a step failed. The command line exits with 3 for these."""

    __module__ = "heddle"
