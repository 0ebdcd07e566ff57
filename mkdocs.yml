site_name: Ultar
site_description: Random access, true shuffles and exact resume on plain tar shards
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - guide.md
  - migrating.md
  - Reading: [indexing.md, datasets.md, tables.md, training.md, frameworks.md, decoding.md, media.md, plans.md, tokens.md, keys.md, remote.md, lua.md, viewer.md]
  - Changing data: [packing.md, preparing.md, versions.md, changes.md, store.md, commands.md]
  - Reference: [api.md, glossary.md, limits.md, formats.md, performance.md]
  - Working on Ultar: [architecture.md, testing.md]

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
