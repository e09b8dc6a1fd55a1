repos:
  - repo: local
    hooks:
      - { id: ruff-check, name: ruff check, entry: uv run ruff check --fix, language: system, types_or: [python, jupyter] }
      - { id: ruff-format, name: ruff format, entry: uv run ruff format, language: system, types_or: [python, jupyter] }
      - { id: mypy, name: mypy, entry: uv run mypy, language: system, files: ^bayes_ms/, pass_filenames: false }
      - { id: imports, name: import-linter, entry: uv run lint-imports, language: system, files: ^bayes_ms/, pass_filenames: false }
