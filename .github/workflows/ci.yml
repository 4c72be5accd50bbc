name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: scripts/lint
      - name: Lint the workflows and the action
        run: |
          "$CONDA/bin/conda" create -qy -p "$RUNNER_TEMP/tools" --override-channels -c conda-forge actionlint zizmor
          "$RUNNER_TEMP/tools/bin/actionlint"
          "$RUNNER_TEMP/tools/bin/zizmor" --offline action.yml .github

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.9", "3.x"]
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: ${{ matrix.python }}
          check-latest: true
      - name: Test as root, which the simulated node needs
        run: |
          "$CONDA/bin/conda" create -qy -p "$RUNNER_TEMP/tools" --override-channels -c conda-forge micromamba
          sudo git config --system --add safe.directory "$GITHUB_WORKSPACE"
          sudo env "PATH=$PATH:$RUNNER_TEMP/tools/bin" bash .ci/run

  action:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Pass a machine without a GPU when told to
        id: skipping
        uses: ./
        with:
          if-no-gpu: skip
      - name: Fail it otherwise, from the tool cache alone
        id: gating
        uses: ./
        continue-on-error: true
        env:
          PIP_NO_INDEX: "1"
      - name: Check the verdict and both reports
        env:
          OUTCOME: ${{ steps.gating.outcome }}
          FIRST: ${{ steps.skipping.outputs.junit-path }}
          SECOND: ${{ steps.gating.outputs.junit-path }}
        run: |
          test "$OUTCOME" = failure
          test -s "$FIRST"
          grep '<failure' "$SECOND"
          test "$FIRST" != "$SECOND"
