"""The errors that users can act on."""


class InputError(Exception):
    """Input that cannot be used. The message names the file, the cause and the fix."""
