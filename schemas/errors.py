"""The exceptions that the command line reports as one message, without a traceback."""


class NightshelfError(Exception):
    """A command or run failed, for the reason in the message."""

    exit_status = 1


class InputError(NightshelfError):
    """The command's arguments, the settings or an input file are invalid."""

    exit_status = 2
