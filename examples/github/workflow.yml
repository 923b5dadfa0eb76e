# For .github/workflows. In another repository, name syshold's in place of `./`.
name: agent
on: workflow_dispatch
permissions:
  contents: read
jobs:
  tidy:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: tidy
        uses: ./
        with:
          run: make tidy
          fail-on-denial: "true"
      - run: syshold diff "$SANDBOX"
        env:
          SANDBOX: ${{ steps.tidy.outputs.sandbox }}
