# Model reviewers for each merge request, shown in its Code Quality widget. Copy this into .gitlab-ci.yml, and
# set the variables REVIEW_MODEL (such as anthropic:NAME) and ANTHROPIC_API_KEY.
#
# OWNER and COMMIT are placeholders: roster has no public URL. Push a copy of it to your own group, and put in
# that name and the full id of a commit.
roster review:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: 0
    XDG_CACHE_HOME: $CI_PROJECT_DIR/.roster-cache
  cache:
    key: roster-$CI_MERGE_REQUEST_IID
    paths: [.roster-cache]
    when: always
  before_script:
    - python -I -m pip install --quiet "git+https://gitlab.com/OWNER/roster@COMMIT" # replace both placeholders
  script:
    - base="$CI_MERGE_REQUEST_DIFF_BASE_SHA" head="${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}"
    - last="$XDG_CACHE_HOME/last.json"
    - if git cat-file -e "$base:roster.toml" 2> /dev/null; then roster trust --rev "$base"; fi
    - set -- --output "json=$last" --output codequality=gl-code-quality-report.json
    - if [ -f "$last" ]; then set -- "$@" --previous "$last"; fi
    - roster review "$base...$head" ${REVIEW_MODEL:+--model "$REVIEW_MODEL"} --max-cost 2 "$@"
  artifacts:
    when: always
    reports:
      codequality: gl-code-quality-report.json
