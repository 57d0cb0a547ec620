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
    build = chosen(broker)
    prefix = platformdirs.user_cache_path("celery-conform") / f"{build.flavour}-{build.version}"
    return installed_package(f"{build.program} =={build.version}", prefix)


def installed_package(package: str, prefix: Path) -> Path:
    """Install a package into `prefix` unless it is there, and return that."""
    # A conda prefix cannot be moved into place, so a marker file shows that an install finished.
    marker = prefix / ".complete"
    if marker.exists():
        return prefix
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{prefix}.lock"):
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
