"""The app of one worker, as its environment describes it."""

import json
import os

from benchmarks.chaos.apps import make_app

app = make_app(**json.loads(os.environ["CHAOS_APP"]))
