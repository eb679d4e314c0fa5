# Runs the model in model/ on each merge request, and gates it against the committed baseline.
# Set the CI/CD variable KNOWPROBE_SOURCE to your copy of knowprobe: a path, or git+URL@COMMIT.
knowledge-gate:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    PIP_CACHE_DIR: $CI_PROJECT_DIR/.cache/pip
    KNOWPROBE_CACHE: $CI_PROJECT_DIR/.cache/knowprobe
  cache:
    paths: [.cache]
  before_script:
    - pip install "${KNOWPROBE_SOURCE:?Set it to your copy of knowprobe}"
  script:
    - knowprobe run --model model --tasks starter -o candidate
    - knowprobe gate baseline candidate --junit gate.xml --markdown gate.md
  artifacts:
    when: always
    paths: [gate.md, candidate/run.json, candidate/items]
    reports:
      junit: gate.xml
