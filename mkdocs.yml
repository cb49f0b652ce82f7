site_name: softtape
site_description: Teach a frozen language model to read minute bars, and test whether its timing is skill.
strict: true
use_directory_urls: false # so that the site also opens from disk
exclude_docs: "*.py*"
hooks: [docs/hooks.py]
theme:
  name: readthedocs
  highlightjs: false # It would be loaded from another site.
  navigation_depth: 2
extra_css: [site.css]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Home: index.md
  - Guides:
      - tutorial.md
      - bars.md
      - encoder.md
      - channel.md
      - strategies.md
      - agent.md
      - experiments.md
      - own-agent.md
      - extending.md
      - models.md
      - training.md
  - Reference:
      - glossary.md
      - audit.md
      - api.md
      - functions.md
      - formats.md
      - architecture.md
      - papers.md
      - changelog.md
  - Results:
      - findings.md
      - controls.md
      - reading.md
      - calibration.md
      - dealer.md
      - speed.md
