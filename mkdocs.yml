site_name: jaxrl
theme: readthedocs
nav:
  - index.md
  - agents.md
  - losses.md
  - environments.md
  - learner.md
  - ideas.md
  - extending.md
  - runs.md
  - sweeps.md
  - benchmarks.md
  - reports.md
  - accelerators.md
  - networks.md
  - deictic.md
  - results.md
  - performance.md
  - architecture.md
  - migrating.md
  - api.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            docstring_options:
              warn_missing_types: false
