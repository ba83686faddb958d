# Model reviewers for branches of this repository, with inline comments and code scanning.
# Set the variable REVIEW_MODEL (such as anthropic:NAME) and the secret ANTHROPIC_API_KEY.
#
# OWNER/roster@COMMIT is a placeholder: roster has no public URL. Push a copy of it to your own account or
# organisation, and put in that name and the full id of a commit.
name: Review with models

on: pull_request

permissions:
  contents: read # with write, a fixed finding's thread is resolved and not only answered
  actions: read
  pull-requests: write # to post the review
  security-events: write

concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    # A fork's run gets no secrets: forks.yml reviews those.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - id: roster
        uses: OWNER/roster@COMMIT # replace both placeholders
        with:
          models: ${{ vars.REVIEW_MODEL }}
          args: --max-cost 2 --timeout 15m
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - if: ${{ !cancelled() && steps.roster.outputs.sarif }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.roster.outputs.sarif }}
          category: roster
