"""A project in a temporary folder, for the benchmarks that use the tests' apps and workers."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from tests.support.project import Project


@contextmanager
def scratch_project(keep_in: Path | None = None) -> Iterator[Project]:
    """Its folder is deleted afterwards, unless it is made under `keep_in`."""
    with tempfile.TemporaryDirectory() as temporary:
        parent = keep_in.resolve() if keep_in else Path(temporary)
        parent.mkdir(parents=True, exist_ok=True)
        project = Project(Path(tempfile.mkdtemp(prefix="run-", dir=parent)))
        try:
            yield project
        finally:
            with redirect_stdout(None):  # Closing prints every log.
                project.close()
