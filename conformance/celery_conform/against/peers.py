"""The releases of Celery that can be the peer, each in an environment of its own."""

import sys

import msgspec
import platformdirs

from celery_conform.adapters.manifest import Manifest, load_manifest
from celery_conform.spec.requirements import Spec

# For each bundled adapter that can be the peer, the kombu of that Celery's time.
KOMBU = {"celery-5.5": "5.5.4", "celery-5.6": "5.6.2", "celery": "5.7.0"}


def load_peer(name: str, spec: Spec) -> Manifest:
    """The bundled adapter, set to run on its own Celery whichever one the user has."""
    manifest = load_manifest(name, spec)
    release = f"celery-{manifest.version}-kombu-{KOMBU[name]}-{sys.implementation.cache_tag}"
    packages = platformdirs.user_cache_path("celery-conform") / "peers" / release
    return msgspec.structs.replace(
        manifest,
        install=(
            *("{python}", "-m", "uv", "pip", "install", "--quiet", "--compile-bytecode"),
            *("--python", "{python}", "--target", str(packages)),
            *(f"celery[redis,msgpack]=={manifest.version}", f"kombu=={KOMBU[name]}"),
            # kombu's Redis transport imports it, and kombu 5.7.0 does not ask for it.
            "packaging",
        ),
        # -S hides the packages beside the suite. -B leaves an installed suite's folder as it is.
        command=("env", f"PYTHONPATH={packages}", "{python}", "-S", "-B", "adapter.py"),
    )
