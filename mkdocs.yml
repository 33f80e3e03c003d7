site_name: jaxrl
theme: readthedocs
validation:
  anchors: warn
nav:
  - index.md
  - Start: [tutorial.md, update.md, recipes.md, migrating.md]
  - Agents:
      [agents.md, defaults.md, actor-critics.md, search.md, offline.md, deictic.md, networks.md, choices.md]
  - Tasks: [environments.md, own-tasks.md, players.md, simulators.md]
  - Your own ideas: [losses.md, learner.md, ideas.md, extending.md]
  - Experiments:
      [runs.md, metrics.md, policies.md, sweeps.md, benchmarks.md, reports.md, accelerators.md]
  - Reference: [results.md, performance.md, run-folder.md, architecture.md, api.md]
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
