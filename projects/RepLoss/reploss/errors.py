"""The one exception that RepLoss raises for a user's mistake."""


class UserError(ValueError):
    """A mistake in a user's files or options. Commands show it as one line, with no traceback."""
