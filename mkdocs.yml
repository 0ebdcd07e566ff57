site_name: Ultar
site_description: Random access, true shuffles and exact resume on plain tar shards
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Start: [index.md, guide.md, migrating.md, datasets.md, training.md]
  - Guides:
      - Train: [frameworks.md, decoding.md, media.md, tokens.md, plans.md, remote.md, lua.md]
      - Prepare data: [indexing.md, packing.md, keys.md, tables.md, preparing.md]
      - Inspect and change data: [viewer.md, versions.md, changes.md, store.md]
  - Reference: [api.md, commands.md, limits.md, performance.md, glossary.md]
  - Internals: [architecture.md, formats.md, testing.md]

markdown_extensions: [tables, pymdownx.superfences, { toc: { permalink: true } }]
hooks: [build/docs_hook.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options: { show_root_heading: true, show_source: false, merge_init_into_class: true,
                     members_order: source, filters: ["!^_"], heading_level: 3,
                     docstring_options: { warn_missing_types: false, warn_unknown_params: false } }

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
