site_name: ldt_ppl
site_description: Layered dynamic textures in PyMC
docs_dir: docs/site  # only the style: pages.py brings in the pages
exclude_docs: pages.py
hooks: [docs/site/pages.py]
watch: [README.md, docs, ldt_ppl, notebooks]
strict: true
use_directory_urls: false
validation: {anchors: warn}

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra_css: [style.css]

# pages.py adds the notebooks, the model files, the reference, and any page that is not listed.
nav:
  - Start:
      - Overview: README.md
      - docs/recipes.md
      - Tutorial: notebooks/1-segment-a-video.md
      - docs/command-line.md
      - docs/choosing.md
  - Guides:
      - Read a recording: docs/input.md
      - Deal with a camera's flaws: docs/camera.md
      - Export and correct results: docs/results.md
      - Measure rhythm and flow: docs/dynamics.md
      - Map them at every pixel: docs/maps.md
      - Get intervals, and set priors: docs/bayes.md
      - Forecast, fill gaps and synthesize: docs/prediction.md
      - Find events: docs/monitoring.md
      - Follow layers that move: docs/tracking.md
  - Notebooks: []
  - Method:
      - docs/models.md
      - docs/search.md
      - docs/inference.md
      - docs/report.md
  - Reference:
      - Overview: docs/api.md
  - Models to copy: []
  - Project:
      - docs/benchmarks.md
      - docs/speed.md
      - docs/file-format.md
      - docs/architecture.md
      - CHANGELOG.md

markdown_extensions:
  - md_in_html
  - tables
  - toc: {permalink: true}
  - pymdownx.arithmatex: {generic: true, inline_syntax: [dollar], block_syntax: [dollar]}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # A distribution's parameters are those of its `dist`, and not of its constructor.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_", "!^(dist|logp|support_point|rv_type|unknowns)$"]
            show_root_heading: true
            separate_signature: true
            show_source: false
            show_bases: false
