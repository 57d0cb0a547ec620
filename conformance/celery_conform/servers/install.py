"""Installs the brokers from conda-forge into the user's cache."""

import asyncio
import shutil
from pathlib import Path

import filelock
import platformdirs

from celery_conform.servers.base import Broker, ServerError
from celery_conform.servers.builds import chosen


def installed(broker: Broker) -> Path:
    """The prefix that holds the broker's programs. The first call downloads them."""
    cache = platformdirs.user_cache_path("celery-conform")
    build = chosen(broker)
    name = f"{build.flavour}-{build.version}"
    prefix = cache / name
    # A conda prefix cannot be moved into place, so a marker file shows that an install finished.
    marker = prefix / ".complete"
    if marker.exists():
        return prefix
    package = f"{build.program} =={build.version}"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(cache / f"{name}.lock"):
            if not marker.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(package, prefix))
                marker.touch()
    except Exception as error:  # rattler's exceptions share no base class.
        raise ServerError(
            f"Could not install {package} from conda-forge into {prefix}: {error}"
        ) from error
    return prefix


async def _install(package: str, prefix: Path) -> None:
    import rattler  # Slow to import, and needed only once on a machine.

    records = await rattler.solve(
        ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)
