# Tries the action in ../../action.yml on a Go library, as that library's own repository would.
name: action
on: [push, pull_request]
permissions:
  contents: read

jobs:
  gopher-celery:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: stable
          cache: false
      - uses: ./
        with:
          manifest: conformance/adapters/gopher-celery/manifest.toml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: conformance-report
          path: conformance-report
