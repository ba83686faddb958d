# Static analysis of the Python in each pull request. It needs no key, so it runs for forks too.
#
# OWNER/roster@COMMIT is a placeholder: roster has no public URL. Push a copy of it to your own account or
# organisation, and put in that name and the full id of a commit.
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
      - uses: OWNER/roster@COMMIT # replace both placeholders
        with:
          post: false # annotations and the job summary only
          # Without a model nobody can review the other files, and the review would be incomplete.
          args: --ignore * --ignore !*.py
