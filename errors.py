"""The one exception that users see."""


class Error(Exception):
    """A refusal. Its message names the file or node, the cause and the way out."""
