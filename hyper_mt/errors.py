"""The one exception that commands report without a traceback."""


class UserError(ValueError):
    """A fault that the user can mend. The message is one line: the cause, then the remedy."""
