"""MkDocs hooks: the site has the repository's layout, so that a link works in both places.

They also add the checklists, and make each requirement's id a link to its text.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from celery_conform.spec import checklist
from celery_conform.spec.requirements import BROKERS, ROLES, load_spec

ROOT = Path(__file__).resolve().parents[1]
SPEC_PAGES = "spec/*.md"
_TABLE_ROW = re.compile(r"^\|([^|]*)\|([^|]*)\|", re.MULTILINE)
_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")
_FENCE_WITH_SCHEMA = re.compile(r"^( *```\w+) \w+=.*$", re.MULTILINE)
_DEFINITION = re.compile(r"(?<=^- \*\*)([A-Z]+-\d+)(?=\*\*)", re.MULTILINE)
_FENCE = re.compile(r"(^ *```.*?^ *```)", re.MULTILINE | re.DOTALL)
# Code, links and headings are matched only so that an id inside them is left alone.
_MENTION = re.compile(r"`[^`]*`|\[[^]]*\]\([^)]*\)|^#.*|\b(?P<id>[A-Z]+-\d{3})\b", re.MULTILINE)
CHECKLISTS = {f"checklists/{role}-{each}.md": (role, each) for role in ROLES for each in BROKERS}
CHECKLIST_INDEX = "<!-- The site lists the checklists here. -->"


def _pages(pattern: str) -> list[str]:
    paths = sorted(ROOT.glob(pattern), key=lambda path: (path.name != "README.md", path))
    return [path.relative_to(ROOT).as_posix() for path in paths]


def on_config(config: MkDocsConfig) -> None:
    """The navigation is the README's table of pages, with all of the spec where it is named."""
    sections: dict[str, list[str | dict[str, list[str]]]] = {}
    title = ""
    table = (ROOT / "README.md").read_text(encoding="utf-8").partition("\n## Documentation\n")[2]
    for first_cell, links in _TABLE_ROW.findall(table):
        title = first_cell.strip() or title
        for name in _LINK.findall(links):
            entry = {"The spec": _pages(SPEC_PAGES)} if name == "spec/README.md" else name
            sections.setdefault(title, []).append(entry)
    config.nav = [{"Home": "README.md"}, *({title: pages} for title, pages in sections.items())]
    config.extra["spec"] = load_spec()


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The theme, the pages, and whatever in the repository a page links to."""
    site = {file.src_uri: file for file in files if file.src_dir != config.docs_dir}
    names = ["README.md", *_pages(SPEC_PAGES), *_pages("docs/*.md"), *config.extra_css]
    waiting = [ROOT / name for name in names]
    while waiting:
        path = waiting.pop().resolve()
        source = path / "README.md" if path.is_dir() else path
        if not path.exists() or not path.is_relative_to(ROOT):
            continue  # MkDocs reports the link.
        name = source.relative_to(ROOT).as_posix()
        if name in site:
            continue
        if source.exists():
            site[name] = File(name, str(ROOT), config.site_dir, config.use_directory_urls)
        else:
            site[name] = File.generated(config, name, content=_listing(path))
        if source.suffix == ".md":
            waiting += [source.parent / link for link in _LINK.findall(site[name].content_string)]
    spec = config.extra["spec"]
    for name, (role, broker) in CHECKLISTS.items():
        sections = checklist.sections(spec, {role: spec.features}, [broker])
        site[name] = File.generated(config, name, content=checklist.markdown(sections, "../spec/"))
    return Files(site.values())


def _listing(folder: Path) -> str:
    names = sorted(path.name for path in folder.glob("[!.]*") if path.is_file())
    return f"# {folder.relative_to(ROOT)}\n\n" + "".join(f"- [{n}]({n})\n" for n in names)


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    folder = (ROOT / page.file.src_uri).parent

    def to_page(link: re.Match[str]) -> str:
        return f"{link[0].rstrip('/')}/README.md" if (folder / link[0]).is_dir() else link[0]

    def to_requirement(mention: re.Match[str]) -> str:
        requirement = config.extra["spec"].requirements.get(mention["id"])
        if requirement is None:
            return mention[0]
        spec_folder = posixpath.relpath(ROOT / "spec", folder)
        return checklist.link(requirement, f"{spec_folder}/")

    def with_links(prose: str) -> str:
        anchored = _DEFINITION.sub(
            lambda id: f"[{id[0]}](#{id[0].lower()}){{#{id[0].lower()}}}", prose
        )
        return _MENTION.sub(to_requirement, anchored)

    markdown = markdown.replace(CHECKLIST_INDEX, _checklist_index())
    markdown = _FENCE_WITH_SCHEMA.sub(r"\1", _LINK.sub(to_page, markdown))
    parts = _FENCE.split(markdown)
    parts[::2] = map(with_links, parts[::2])
    return "".join(parts)


def _checklist_index() -> str:
    return "\n".join(
        f"- [{checklist.title(*scope)}](../{name})" for name, scope in CHECKLISTS.items()
    )
