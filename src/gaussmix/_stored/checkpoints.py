"""Checkpoints from earlier releases."""

from gaussmix._stored import Record


def settings_implied(options: Record) -> Record:
    """The settings that a fit must take, whatever it was asked for, to go on as its checkpoint was begun."""
    # The first release had no choice, and sought the highest likelihood.
    return {} if "choose" in options else {"choose": "likelihood"}
