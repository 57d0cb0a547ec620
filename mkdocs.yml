# tox -e docs builds the site, and tox -e docs -- serve shows it.
site_name: Celery Wire
site_dir: .tox/site
strict: true
# The navigation comes from the README's table of pages. The second hook builds it, and
# makes links of the requirement ids that the first lists.
hooks: [docs/changes_hook.py, docs/site_hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, spec, schemas/README.md, reference]
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
extra_css: [docs/site.css]
plugins:
  # The hyphen is no separator here, so that TASK-006 and task-sent are found whole.
  - search:
      separator: '[\s,:;()\[\]"`/]+|\.(?!\w)'
  # It reads the source without importing it, so the site needs none of the package's dependencies.
  - mkdocstrings:
      handlers:
        python:
          paths: [reference]
          options:
            allow_inspection: false
            # Besides what has no docstring, this leaves out what only the worker and the commands use.
            filters:
              - "!^_"
              - "^__init__$"
              - "!^(all_bindings|arguments|autoretry|celery_module|is_broadcast|is_temporary)$"
              - "!^(is_understood|make|message_builder|override|parts|policy|read|read_many|read_own)$"
              - "!^(register_tasks_of|require_backend|require_chords|running|send_options|start)$"
              - "!^(task_names|task_sent|user_tasks)$"
            heading_level: 3
            inherited_members: true
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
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
