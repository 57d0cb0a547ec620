"""The paths of the spec, the schemas and the adapters, in the wheel or else in the clone."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_BUNDLE = _PACKAGE / "bundled"
IS_INSTALLED = _BUNDLE.is_dir()
_ROOT = _BUNDLE if IS_INSTALLED else _PACKAGE.parents[1]

SPEC = _ROOT / "spec"
SCHEMAS = _ROOT / "schemas" / "v1"
ADAPTERS = _BUNDLE / "adapters" if IS_INSTALLED else _PACKAGE.parent / "adapters"
CASES = _PACKAGE / "cases"
