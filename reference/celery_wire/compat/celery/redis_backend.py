"""What Celery's Redis backend does on its client directly, below the calls that wait."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from redis.exceptions import NoScriptError, OutOfMemoryError

# A full Redis lets a script go on once it has written anything. This write changes nothing.
_WHEN_FULL = "redis.pcall('HDEL', KEYS[1], '')\n"
_ANY_COMMAND = _WHEN_FULL + "return redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))"
# A transaction as one script. Each command is its number of words, and then those words.
_TRANSACTION = (
    _WHEN_FULL
    + """
local replies, first = {}, 1
while ARGV[first] do
    local last = first + ARGV[first]
    replies[#replies + 1], first = redis.call(unpack(ARGV, first + 1, last)), last + 1
end
return replies"""
)
_CHORD_SCRIPTS = ("part_return", "claim_extend", "cleanup")

Call = Callable[..., Any]


def adapt_client(backend: Any, is_ours: Callable[[], bool], around: Callable[[Call], Call]) -> None:
    """Each command and pipeline that `is_ours`, and not the app's own, goes through `around`.

    If the backend is also the broker, they get past `maxmemory` too. Otherwise every pool process
    would wait for room, which only running the queued tasks can make.
    """
    client = backend.client
    plain_command, plain_pipeline = client.execute_command, client.pipeline
    registered = (getattr(backend, f"_chord_{name}_script", None) for name in _CHORD_SCRIPTS)
    scripts = {each.sha: each.script for each in registered if each}
    is_broker = _address(backend.url) == _address(backend.app.conf.broker_write_url)

    def command(*words: Any, **options: Any) -> Any:
        try:
            return plain_command(*words, **options)
        except NoScriptError:
            if words[1] not in scripts:
                raise
            # redis-py would go on to SCRIPT LOAD, which a managed service may forbid.
            return command("EVAL", scripts[words[1]], *words[2:], **options)
        except OutOfMemoryError:
            if not is_broker:
                raise
            return plain_command(*_when_full(scripts, *words))

    def execute(pipe: Any, commands: list[Any], *args: Any, **kwargs: Any) -> Any:
        pipe.command_stack = list(commands)  # An attempt empties it, even one that fails.
        try:
            return type(pipe).execute(pipe, *args, **kwargs)
        except OutOfMemoryError:
            if not is_broker:
                raise
            # In one step, or two members that end together could both find their chord complete.
            keys = [words[1] for words, _ in commands]
            values = [each for words, _ in commands for each in (len(words), *words)]
            return plain_command("EVAL", _TRANSACTION, len(keys), *keys, *values)

    def pipeline(*args: Any, **kwargs: Any) -> Any:
        pipe = plain_pipeline(*args, **kwargs)
        if is_ours():
            run = around(partial(execute, pipe))
            pipe.execute = lambda *args, **kwargs: run(pipe.command_stack, *args, **kwargs)
        return pipe

    our_command = around(command)
    client.pipeline = pipeline
    client.execute_command = lambda *a, **k: (our_command if is_ours() else plain_command)(*a, **k)


def _when_full(scripts: dict[str, str], name: str, first: Any, *rest: Any) -> tuple[Any, ...]:
    if name == "EVAL":
        return name, _WHEN_FULL + first, *rest
    if name != "EVALSHA":
        return "EVAL", _ANY_COMMAND, 1, first, name, *rest
    if first in scripts:
        return _when_full(scripts, "EVAL", scripts[first], *rest)
    return name, first, *rest


def _address(urls: str | list[str] | None) -> tuple[str | None, int]:
    parts = urlsplit(urls[0] if isinstance(urls, list | tuple) else (urls or "").split(";")[0])
    return parts.hostname or parts.path or "localhost", parts.port or 6379
