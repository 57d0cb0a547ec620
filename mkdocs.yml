# tox -e docs builds the site, and tox -e docs -- serve shows it.
site_name: Celery Wire
site_dir: .tox/site
strict: true
# The second makes links of the ids that the first lists.
hooks: [docs/changes_hook.py, docs/site_hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, spec, schemas/README.md]
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
extra_css: [docs/site.css]
plugins:
  # The hyphen is no separator here, so that TASK-006 and task-sent are found whole.
  - search:
      separator: '[\s,:;()\[\]"`/]+|\.(?!\w)'
markdown_extensions:
  - attr_list
  - md_in_html
  - pymdownx.highlight
  - pymdownx.tasklist: { clickable_checkbox: true }
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
  - toc:
      permalink: true
      # The anchors that GitHub makes.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }
validation:
  omitted_files: ignore
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn
