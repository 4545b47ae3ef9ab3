# `make docs` builds the manual as a site, in build/site.
site_name: jaxspeech
site_description: Speech and sequence models in JAX, on one trainer
site_dir: build/site
use_directory_urls: false
exclude_docs: /site/*.py
hooks: [docs/site/pages.py]
extra_css: [site/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The theme would fetch its fonts from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      primary: teal
    - media: "(prefers-color-scheme: dark)"
      primary: teal
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "^__call__$"]
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list

nav:
  - Home: index.md
  - tutorial.md
  - Speech:
      - transcription.md
      - fine-tuning.md
      - teaching.md
      - detection.md
      - pretrained.md
      - keywords.md
      - own-words.md
      - speech-commands.md
      - waveforms.md
  - Text:
      - language-models.md
      - translation.md
  - Training and serving:
      - data.md
      - training.md
      - distillation.md
      - experiments.md
      - cloud.md
      - speed.md
      - export.md
  - As a library:
      - python.md
      - extending.md
      - own-tasks.md
      - parts.md
  - Migrating:
      - originals.md
      - Kaggle keyword CNN: from-kaggle.md
      - S4's loader: from-s4.md
      - Transformer-XL: from-transformer-xl.md
      - Caffe2's seq2seq: from-caffe2.md
      - Tensor2Tensor: from-tensor2tensor.md
  - Reference:
      - glossary.md
      - Python API:
          - Overview: reference/api.md
          - api/jaxspeech.md
          - api/jaxspeech.extend.md
          - api/jaxspeech.models.md
          - api/jaxspeech.audio.md
          - api/jaxspeech.text.md
          - api/jaxspeech.decoding.md
          - api/jaxspeech.parallel.md
          - api/jaxspeech.training.md
          - api/jaxspeech.plots.md
      - reference/flags.md
      - reference/hparams.md
      - audio.md
      - corpora.md
      - formats.md
      - benchmarks.md
  - Development:
      - architecture.md
      - contributing.md
