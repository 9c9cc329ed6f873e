"""A lease's token tells it from every other lease of its message, and holds the time of its claim.

A receipt carries its token, so whichever instance settles a lease knows how long it ran without reading anything.
"""

import secrets

_MILLISECOND = 1_000
_RANDOM_BITS = 31
_PERIOD = 2**32  # in milliseconds: seven weeks


def new(now: int) -> int:
    """Random rather than counted: a database restored from a backup would count the same numbers again."""
    return ~((now // _MILLISECOND % _PERIOD) << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS))


def age(token: int, now: int) -> int | None:
    """How long ago the claim was. An older release's tokens, which are not negative, do not say."""
    if token >= 0:
        return None
    milliseconds = (now // _MILLISECOND - (~token >> _RANDOM_BITS)) % _PERIOD
    return milliseconds * _MILLISECOND if milliseconds < _PERIOD // 2 else 0  # two instances' clocks differ a little
