- id: roster-review
  name: roster review
  description: Review the staged change, or the range given to pre-commit, with the executors that roster.toml or --model names.
  entry: roster review --staged
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: "3.2.0"

- id: roster-review-python
  name: roster review (Python)
  description: Review the change's Python files and skip the rest. This needs no key and no config.
  entry: roster review --staged --ignore '*' --ignore '!*.py' --ignore '!*.pyi'
  language: python
  pass_filenames: false
  files: \.pyi?$
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: "3.2.0"
