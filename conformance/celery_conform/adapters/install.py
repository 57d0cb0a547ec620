"""Runs a manifest's `install` command, in a folder that may be written to."""

import hashlib
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import msgspec
import platformdirs
from filelock import FileLock

from celery_conform.adapters.manifest import Manifest, expand
from celery_conform.bundled_files import ADAPTERS, IS_INSTALLED
from celery_conform.printable import printable

QUOTED_LINES = 40


class InstallError(Exception):
    """The manifest's `install` command failed."""


def in_writable_folder(manifest: Manifest) -> Manifest:
    """An adapter that came in the wheel is built in a copy in the user's cache."""
    directory, bundled = Path(manifest.directory), ADAPTERS.resolve()
    if not (IS_INSTALLED and manifest.install and directory.is_relative_to(bundled)):
        return manifest
    files = {
        path.relative_to(bundled): path.read_bytes()
        for path in sorted(bundled.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    copy = _cache() / f"adapters-{_digest(files)}"
    with FileLock(f"{copy}.lock"):
        if not copy.exists():
            draft = Path(tempfile.mkdtemp(dir=copy.parent))
            for name, content in files.items():  # Without their modes, which may be read-only.
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
            shutil.move(draft, copy)
    return msgspec.structs.replace(manifest, directory=str(copy / directory.relative_to(bundled)))


def install(manifest: Manifest) -> None:
    """Runs the command under a lock, so that two runs never build in one folder at once."""
    command = expand(manifest.install)
    with FileLock(_cache() / f"install-{_digest(manifest.directory)}.lock"):
        try:
            done = subprocess.run(
                command,
                cwd=manifest.directory,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            raise _failure(command, str(error), b"") from None
    if done.returncode:
        raise _failure(command, f"it exited with status {done.returncode}", done.stdout)


def _failure(command: list[str], cause: str, output: bytes) -> InstallError:
    tail = output.decode(errors="backslashreplace").splitlines()[-QUOTED_LINES:] or ["(none)"]
    lines = [f"The adapter's install command failed: {cause}", f"Command: {shlex.join(command)}"]
    lines += ["Output:", *(f"    {line}" for line in tail)]
    return InstallError("\n".join(map(printable, lines)))


def _cache() -> Path:
    return platformdirs.user_cache_path("celery-conform", ensure_exists=True)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
