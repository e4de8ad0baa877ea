site_name: jostle
site_description: Adversarial robustness evaluation for PyTorch classifiers

# The site opens from its files and fetches nothing, so it has no web fonts. It has no search
# either, which from files would need a script from the net.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
extra:
  generator: false
extra_css: [site/style.css]
hooks: [docs/site/flags.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - A figure for a paper: evaluate.md
      - A new defence: checks.md
      - A new attack: own-attacks.md
      - A gate in CI: ci.md
      - Adversarial training: training.md
      - Tabular data: tabular.md
      - other-models.md
  - Topics:
      - questions.md
      - warnings.md
      - models.md
      - data.md
      - runs.md
      - reports.md
      - attacks.md
      - autoattack.md
      - transfer.md
      - speed.md
  - Reference:
      - reference/commands.md
      - jostle: reference/jostle.md
      - jostle.attacks: reference/attacks.md
      - jostle.parts: reference/parts.md
      - jostle.criteria: reference/criteria.md
      - jostle.training: reference/training.md
      - jostle.transfer: reference/transfer.md
      - jostle.compat: reference/compat.md
  - Background:
      - search.md
      - benchmarks.md
      - studies.md
      - papers.md
      - architecture.md
