"""A `cached_property` for objects that steps use on several threads at once."""

import functools
from threading import RLock
from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's has one lock for all instances, so steps whose operators nest in different orders deadlock.

        This one has a lock for each instance, while that is being computed.
        """

        def __init__(self, function: object) -> None:
            super().__init__(function)
            self._locks = {}

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            with self._locks.setdefault(id(instance), RLock()):
                try:
                    if self.attrname not in vars(instance):
                        vars(instance)[self.attrname] = self.func(instance)
                    return vars(instance)[self.attrname]
                finally:
                    self._locks.pop(id(instance), None)
