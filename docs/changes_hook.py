"""An MkDocs hook that lists the requirements that have changed, from their version markers."""

from collections import defaultdict

from celery_conform.spec.requirements import SPEC_VERSION, load_spec

PLACE = "<!-- The site lists the changed requirements here. -->"
CHANGES = ("new", "raised", "corrected")


def on_page_markdown(markdown: str, **_: object) -> str:
    return markdown.replace(PLACE, _lists()) if PLACE in markdown else markdown


def _lists() -> str:
    ids: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for id, each in sorted(load_spec().requirements.items()):
        if each.version == SPEC_VERSION:
            ids[each.role][each.change].append(id)
    lines = []
    for role, by_change in sorted(ids.items()):
        lines += [f"### For a {role.replace('-', ' ')}", ""]
        lines += [f"- {c.title()}: {', '.join(by_change[c])}" for c in CHANGES if c in by_change]
        lines.append("")
    return "\n".join(lines)
