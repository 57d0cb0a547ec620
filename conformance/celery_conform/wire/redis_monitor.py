"""Records the commands that a Redis server runs, through MONITOR."""

import re
from typing import Any


class CommandLog:
    """The commands that any client, or its Lua script, runs from now on."""

    _LINE = re.compile(rb"[\d.]+ \[(\d+) ")
    _QUOTED = re.compile(rb'"((?:[^"\\]|\\.)*)"')

    def __init__(self, client: Any, *, every_database: bool = False) -> None:
        self._every_database = every_database
        self._connection = client.connection_pool.make_connection()
        self._connection.send_command("MONITOR")
        self._connection.read_response()
        self._commands: list[list[bytes]] = []

    def close(self) -> None:
        self._connection.disconnect()

    def commands(self, *names: str) -> list[list[bytes]]:
        """The commands so far that name one of these keys, fields or channels.

        Each is a list of words, with the command's name in capitals.
        """
        while self._connection.can_read(0):
            line = self._connection.read_response()
            start = self._LINE.match(line)
            if start and (self._every_database or int(start[1]) == self._connection.db):
                quoted = self._QUOTED.findall(line)
                name, *rest = (each.decode("unicode_escape").encode("latin-1") for each in quoted)
                self._commands.append([name.upper(), *rest])
        wanted = {name.encode() for name in names}
        return [command for command in self._commands if wanted.intersection(command[1:])]
