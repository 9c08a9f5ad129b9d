"""The lock that keeps runs and the capture of a GPU graph apart."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ReadWriteLock:
    def __init__(self) -> None:
        self._entry = threading.Lock()
        self._changed = threading.Condition()
        self._readers = 0
        self.is_exclusive = False

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._entry, self._changed:
            self._readers += 1
        try:
            yield
        finally:
            with self._changed:
                self._readers -= 1
                self._changed.notify_all()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Blocks new readers before it waits, so that they cannot starve it."""
        with self._entry:
            with self._changed:
                self._changed.wait_for(lambda: not self._readers)
            self.is_exclusive = True
            try:
                yield
            finally:
                self.is_exclusive = False
