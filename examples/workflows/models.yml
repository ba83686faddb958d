# Model reviewers for branches of this repository, with a comment and code scanning.
# Set the variable REVIEW_MODEL (such as anthropic:NAME) and the secret ANTHROPIC_API_KEY.
#
# OWNER/roster@COMMIT is a placeholder: roster has no public URL. Push a copy of it to your own account or
# organisation, and put in that name and the full id of a commit.
name: Review with models

on: pull_request

permissions:
  contents: read
  actions: read
  pull-requests: write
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
      - name: Comment
        if: ${{ !cancelled() && steps.roster.outputs.markdown }}
        run: gh pr comment "$NUMBER" --body-file "$REPORT" --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          REPORT: ${{ steps.roster.outputs.markdown }}
      - if: ${{ !cancelled() && steps.roster.outputs.sarif }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.roster.outputs.sarif }}
          category: roster
