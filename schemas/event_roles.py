"""The roles that an event's type gives it. This module needs only the standard library."""

from enum import IntFlag


class EventRole(IntFlag):
    """The bits of the column `roles`. An event with none is only evidence of interest, as a view is.

    Attributes:
        CONSUMED: The event makes its item seen, which excludes it from the user's list unless repeats are on.
        TARGET: The lists should predict such events, in training and in evaluation.
        INTENT: The event is stronger evidence than a view, as adding to a cart is.
    """

    CONSUMED = 1
    TARGET = 2
    INTENT = 4


# The roles of a purchase, and of every event in a log that has no purchases or no types.
DEFAULT_ROLES = EventRole.CONSUMED | EventRole.TARGET
# A nightly list can't know the views that precede a purchase by less than this, so a split holds them out with it.
SESSION_HOURS = 12
