name: roster review
description: Review a change through parallel lenses, and fail if a finding blocks or a part went unreviewed.
branding:
  icon: eye
  color: blue

inputs:
  revision:
    description: A commit, BASE..HEAD or BASE...HEAD. The default is the pull request, merge group or push.
    default: ""
  diff:
    description: A diff file to review in place of a revision.
    default: ""
  config:
    description: A roster.toml to use alone. It is trusted, so the change must not be able to edit it.
    default: ""
  models:
    description: Model reviewers as PROVIDER:NAME, separated by spaces or lines.
    default: ""
  fail-on:
    description: critical, warning, info or never. The default is the config's, or warning.
    default: ""
  args:
    description: More arguments for roster review, separated by spaces or lines. No shell reads them.
    default: ""
  python:
    description: The Python, 3.11 or later, with which roster is installed in an environment of its own.
    default: python3

outputs:
  verdict:
    description: pass, fail or incomplete. It is empty when the review could not start.
    value: ${{ steps.review.outputs.verdict }}
  json:
    description: The path of the JSON report.
    value: ${{ steps.review.outputs.json }}
  sarif:
    description: The path of the SARIF report.
    value: ${{ steps.review.outputs.sarif }}
  markdown:
    description: The path of the Markdown report.
    value: ${{ steps.review.outputs.markdown }}

runs:
  using: composite
  steps:
    - id: install
      name: Install roster
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        # -I, or a venv.py or pip.py in the checked-out change would be run in place of the real one.
        environment="$RUNNER_TEMP/roster-environment"
        "$PYTHON" -I -m venv "$environment"
        programs="$environment/bin"
        [ -d "$programs" ] || programs="$environment/Scripts"
        "$programs/python" -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        echo "roster=$programs/roster" >> "$GITHUB_OUTPUT"

    - id: review
      name: Review
      shell: bash
      # Inputs arrive as variables, and are never pasted into the script.
      env:
        ROSTER: ${{ steps.install.outputs.roster }}
        REVISION: ${{ inputs.revision }}
        DIFF: ${{ inputs.diff }}
        CONFIG: ${{ inputs.config }}
        MODELS: ${{ inputs.models }}
        FAIL_ON: ${{ inputs.fail-on }}
        ARGS: ${{ inputs.args }}
        BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
        HEAD: ${{ github.event.pull_request.head.sha || github.event.merge_group.head_sha || github.sha }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
      run: |
        set -o noglob
        reports="$(mktemp -d "$RUNNER_TEMP/roster-XXXXXX")"
        command=("$ROSTER" review --format github)
        for format in json sarif markdown; do command+=(--output "$format=$reports/review.$format"); done
        for model in $MODELS; do command+=("--model=$model"); done
        for word in $ARGS; do command+=("$word"); done
        [ -z "$CONFIG" ] || command+=("--config=$CONFIG")
        [ -z "$FAIL_ON" ] || command+=("--fail-on=$FAIL_ON")
        [ -z "$DIFF" ] || command+=("--diff=$DIFF")

        if [ -n "$REVISION" ]; then
          command+=(-- "$REVISION")
        elif [ -z "$DIFF" ]; then
          case "$BASE" in
            "") command+=("$HEAD") ;;
            *[!0]*) command+=("$BASE...$HEAD") ;;
            # The first push of a branch has only zeros for what came before.
            *) if [ "$GITHUB_REF_NAME" = "$DEFAULT_BRANCH" ]; then
                 command+=("$(git hash-object -t tree --stdin < /dev/null)..$HEAD")
               else
                 command+=("origin/$DEFAULT_BRANCH...$HEAD")
               fi ;;
          esac
        fi

        status=0
        "${command[@]}" || status=$?
        if [ -s "$reports/review.markdown" ]; then
          cat "$reports/review.markdown" >> "$GITHUB_STEP_SUMMARY"
          case "$status" in 0) verdict=pass ;; 1) verdict=fail ;; *) verdict=incomplete ;; esac
          echo "verdict=$verdict" >> "$GITHUB_OUTPUT"
          for format in json sarif markdown; do echo "$format=$reports/review.$format" >> "$GITHUB_OUTPUT"; done
        fi
        exit "$status"
