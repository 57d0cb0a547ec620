name: Celery Wire conformance
description: Checks a Celery client against the spec on real brokers, and writes reports and a badge.

inputs:
  manifest:
    description: The path of the adapter's manifest.
    default: manifest.toml
  options:
    description: More options for `celery-conform run`, one on each line, with no quotes.
    default: ""
  reports:
    description: The folder for report.html, report.json and badge.svg.
    default: conformance-report

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.11"
        # The job's own PATH stays as it was.
        update-environment: false

    - name: Install the suite
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/celery-conform"
        "$RUNNER_TEMP/celery-conform/bin/pip" install --quiet "${GITHUB_ACTION_PATH}[conformance]"

    - name: Run the suite
      shell: bash
      # Inputs go through the environment, so that the shell never reads them as code.
      env:
        MANIFEST: ${{ inputs.manifest }}
        OPTIONS: ${{ inputs.options }}
        REPORTS: ${{ inputs.reports }}
      run: |
        conform=$RUNNER_TEMP/celery-conform/bin/celery-conform
        mapfile -t options < <(grep . <<<"$OPTIONS")
        rm -f -- "$REPORTS"/{report.html,report.json,badge.svg}
        status=0
        "$conform" run --impl="$MANIFEST" --brokers-from=local \
          --report-html="$REPORTS/report.html" --report-json="$REPORTS/report.json" \
          "${options[@]}" || status=$?
        if [[ -s $REPORTS/report.json ]]; then
          "$conform" badge --output="$REPORTS/badge.svg" -- "$REPORTS/report.json"
        fi
        exit "$status"
