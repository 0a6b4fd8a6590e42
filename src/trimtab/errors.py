"""Every error that Trimtab shows to a user. The command line prints the message and no traceback."""


class TrimtabError(Exception):
    """Something failed while running. The message names the cause and holds no credential."""

    exit_status = 1


class InputError(TrimtabError):
    """A file, flag or setting is wrong."""

    exit_status = 2
