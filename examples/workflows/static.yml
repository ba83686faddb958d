# Static analysis of the Python in each pull request. It needs no key, so it runs for forks too.
name: Review

on: pull_request

permissions:
  contents: read

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: OWNER/roster@COMMIT # the repository and commit that you take roster from
        with:
          # Without a model nobody can review the other files, and the review would be incomplete.
          args: --ignore * --ignore !*.py
