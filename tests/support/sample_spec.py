"""A spec of four requirements, for tests of the suite's rules."""

from celery_conform.spec.requirements import (
    Spec,
    parse_requirements,
)

CHAPTER = """\
Prose, with **TASK-900** in it.

- **TASK-001** (producer, core): A producer MUST do
  this.
- **TASK-002** (producer, core, redis): A producer MUST NOT do that.
  *Not observable:* it leaves
  no trace.
- **TASK-003** (producer, core): A producer SHOULD be kind.
- **TASK-004** (worker, eta): A worker MUST wait.

```
- **TASK-005** (worker, core): A worker MUST not be read from an example.
```
"""
REQUIREMENTS = list(parse_requirements(CHAPTER))
SPEC = Spec({each.id: each for each in REQUIREMENTS}, ("core", "eta"))
