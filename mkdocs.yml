site_name: napari-biotensor
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            show_root_toc_entry: false
            show_source: false
            separate_signature: true
nav:
  - index.md
  - Tasks:
      - install.md
      - opening.md
      - viewing.md
      - Plates and other experiments: experiments.md
      - saving.md
      - labels.md
      - annotations.md
      - sharing.md
      - offline.md
      - stored-work.md
  - Servers:
      - facility.md
      - security.md
  - Reference:
      - python.md
      - api.md
      - command-line.md
      - formats.md
      - platforms.md
      - performance.md
      - protocol.md
      - architecture.md
