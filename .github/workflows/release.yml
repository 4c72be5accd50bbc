# To release, raise __version__ in ci_gpu/__init__.py on main, then run this workflow.
name: Release

on:
  workflow_dispatch:

permissions:
  contents: read

concurrency: release

jobs:
  check:
    if: github.ref == 'refs/heads/main'
    uses: ./.github/workflows/ci.yml

  tag:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write # To push the tags.
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
          fetch-depth: 0
      - name: Bundle the dependencies and tag
        run: |
          git config user.name 'github-actions[bot]'
          git config user.email 'github-actions[bot]@users.noreply.github.com'
          scripts/release >"$RUNNER_TEMP/refspecs"
      - name: Push the tags
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          xargs git push --atomic origin <"$RUNNER_TEMP/refspecs"
