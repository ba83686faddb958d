name: roster review
description: >-
  Review a change through parallel lenses, keep the review on the pull request, and fail if a finding blocks or a
  part went unreviewed. It needs the permissions `contents: read` and, to post, `pull-requests: write`.
  With `contents: write` it resolves the threads of fixed findings, and otherwise answers them.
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
  post:
    description: Keep the review on the pull request, if there is one and no diff is given. true or false.
    default: "true"
  token:
    description: The token with which to post. If it can only read, the annotations and the job summary remain.
    default: ${{ github.token }}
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

    - id: cache
      name: Restore the review cache
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/roster-cache
        key: roster-${{ github.job }}-${{ github.event.pull_request.number || github.ref }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: roster-${{ github.job }}-${{ github.event.pull_request.number || github.ref }}-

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
        POST: ${{ inputs.post }}
        ROSTER_GITHUB_TOKEN: ${{ inputs.token }}
        PULL_REQUEST: ${{ github.event.pull_request.html_url }}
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

        case "$POST" in
          [Tt]rue | TRUE) [ -z "$PULL_REQUEST" ] || [ -n "$DIFF" ] || command+=(--post "--pr=$PULL_REQUEST") ;;
          [Ff]alse | FALSE | "") ;;
          *) echo "roster: the input post must be true or false" >&2; exit 2 ;;
        esac
        case " ${command[*]} " in *" --post "*) ;; *) unset ROSTER_GITHUB_TOKEN ;; esac

        if [ -z "$BASE" ]; then
          base="$HEAD^" range="$HEAD"
        elif [ -n "$PULL_REQUEST" ] || git cat-file -e "$BASE^{commit}" 2> /dev/null; then
          base="$BASE" range="$BASE...$HEAD"
        # Before a branch's first push there was nothing, and what a force push replaced is not in the clone.
        elif [ "$GITHUB_REF_NAME" != "$DEFAULT_BRANCH" ]; then
          base="origin/$DEFAULT_BRANCH" range="origin/$DEFAULT_BRANCH...$HEAD"
        elif [[ "$BASE" != *[!0]* ]]; then
          base="$(git hash-object -t tree --stdin < /dev/null)" range="$base..$HEAD"
        else
          base="$BASE" range="$BASE...$HEAD"
          git fetch --quiet --no-tags origin "$BASE" || true
        fi
        [ -z "$REVISION" ] && [ -n "$DIFF" ] || command+=(-- "${REVISION:-$range}")

        # Only the event's base is trusted. That of another revision could be a commit of the change itself.
        if [ -z "$CONFIG" ] && git cat-file -e "$base:roster.toml" 2> /dev/null; then
          "$ROSTER" trust "--rev=$base" > /dev/null
        fi

        export XDG_CACHE_HOME="$RUNNER_TEMP/roster-cache"
        mkdir -p "$XDG_CACHE_HOME"
        status=0
        "${command[@]}" || status=$?
        if [ -s "$reports/review.markdown" ]; then
          [ -s "$GITHUB_STEP_SUMMARY" ] || cat "$reports/review.markdown" >> "$GITHUB_STEP_SUMMARY"
          case "$status" in 0) verdict=pass ;; 1) verdict=fail ;; *) verdict=incomplete ;; esac
          echo "verdict=$verdict" >> "$GITHUB_OUTPUT"
          for format in json sarif markdown; do echo "$format=$reports/review.$format" >> "$GITHUB_OUTPUT"; done
        fi
        exit "$status"

    # A step of its own, because actions/cache saves nothing after a failure, which is when a push follows.
    - name: Save the review cache
      if: ${{ always() && steps.review.outputs.verdict }}
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/roster-cache
        key: ${{ steps.cache.outputs.cache-primary-key }}
