"""The hooks by which notebooks draw an object."""


class Shown:
    """A base of every class whose objects users look at."""

    __slots__ = ()
