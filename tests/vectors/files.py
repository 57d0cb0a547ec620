"""The vectors, as read from their files."""

import json

from tests.support.spec_pages import ROOT

FOLDER = ROOT / "vectors"
FILES = {path.stem: json.loads(path.read_bytes()) for path in sorted(FOLDER.glob("v1/*.json"))}
