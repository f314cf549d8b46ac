# The hooks run the tools of the `lint` extra from .venv, so their versions match CI.
# Enable them with `.venv/bin/pre-commit install`.
minimum_pre_commit_version: "4.4.0"
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: unsupported
        types_or: [python, pyi]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: unsupported
        types_or: [python, pyi, markdown]
        require_serial: true
      - id: lint-imports
        name: lint-imports
        entry: .venv/bin/lint-imports
        language: unsupported
        files: ^(stanirt/|pyproject\.toml$)
        pass_filenames: false
