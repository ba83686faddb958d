# Model reviewers for pull requests from forks.
#
# This job holds a key and a token that can write, so the fork's code is never checked out or run.
# The files on disk are this repository's own. The fork's commits are fetched as git objects, and roster
# reads them as text. Add no step that checks them out, and no analyzer that loads code from what it reads.
#
# OWNER/roster@COMMIT is a placeholder: roster has no public URL. Push a copy of it to your own account or
# organisation, and put in that name and the full id of a commit.
name: Review forks

on: pull_request_target

permissions:
  contents: read
  pull-requests: write # to post the review

concurrency:
  group: review-fork-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    if: github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 20
    env:
      NUMBER: ${{ github.event.pull_request.number }}
    steps:
      # With no ref, this event checks out this repository's own branch.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Fetch the fork's commits as data
        run: git -c credential.helper='!gh auth git-credential' fetch --no-tags --no-recurse-submodules origin "refs/pull/$NUMBER/head"
        env:
          GH_TOKEN: ${{ github.token }}
      - uses: OWNER/roster@COMMIT # replace both placeholders
        with:
          models: ${{ vars.REVIEW_MODEL }}
          # Anyone can open a pull request, so each one's cost has a limit.
          args: --max-cost 1 --timeout 15m
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
