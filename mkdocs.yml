site_name: sdrm
site_description: Exact, differentiable learning curves for ridge, kernel and random-feature models.

nav:
  - Start here:
      - index.md
      - gallery.md
  - How-to guides:
      - forecast.md
      - risk.md
      - exponents.md
      - training.md
      - scaling-laws.md
      - learning-curves.md
      - simulation.md
      - regimes.md
      - training-time.md
      - schedules.md
      - classification.md
      - other-data.md
      - spectra.md
      - sweeps.md
      - plots.md
      - command-line.md
  - The idea:
      - idea.md
      - paper.md
  - Reference:
      - conventions.md
      - limits.md
      - validation.md
      - benchmarks.md
      - architecture.md
      - API:
          - reference/sdrm.md
          - reference/kernels.md
          - reference/free.md
          - reference/scaling.md
          - reference/plot.md

theme:
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences

extra_css:
  - assets/manual.css

extra_javascript:
  - assets/mathjax.js
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
