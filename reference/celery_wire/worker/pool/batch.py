"""Who has a task that was sent in a batch: the pool process, or the main process again.

Waking a process for each quick task costs more than the task, so it is sent several at once. It
must take a permit for each after the first. If one turns out to be slow, the main process takes
the permits that are left, and with them the tasks. A pipe gives each permit to exactly one of the
two, and neither ever waits for the other.
"""

import os


class Permits:
    """A pipe with one byte in it for each task of a batch that may still start."""

    def __init__(self) -> None:
        self.descriptors = self._out, self._in = os.pipe()
        os.set_blocking(self._out, False)

    def issue(self, count: int) -> None:
        os.write(self._in, bytes(count))

    def take(self, most: int = 1) -> int:
        try:
            return len(os.read(self._out, most))
        except BlockingIOError:
            return 0

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)
