"""CPDs that are the arguments of their constructor."""

from typing import Any, NoReturn, Self

from factorlab.cpds.base import CPD


class Frozen(CPD):
    """A CPD whose read-only attributes are the arguments of its constructor, in order."""

    def __init__(self, **arguments: Any) -> None:
        vars(self).update(arguments, _arguments=arguments)

    def replace(self, **changes: Any) -> Self:
        """Return a CPD of the same class with some arguments changed."""
        return type(self)(**vars(self)["_arguments"] | changes)

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} is immutable; make a new one")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(vars(self)["_arguments"].values())
