"""Who has a task that is lined up in a pool process: that process, or the worker again.

Waking a process for each quick task costs more than the task, so it is sent several at once. It
must take a ticket for each after the first. If one turns out slow, the worker takes the tickets
that are left, and with them the tasks. A pipe gives each ticket to exactly one of the two.
"""

import os


class Tickets:
    def __init__(self) -> None:
        self._out, self._in = os.pipe()
        os.set_blocking(self._out, False)

    def issue(self, count: int) -> None:
        os.write(self._in, bytes(count))

    def take(self, most: int = 1) -> int:
        try:
            return len(os.read(self._out, most))
        except BlockingIOError:
            return 0

    def close(self) -> None:
        os.close(self._out)
        os.close(self._in)
