# A GitHub Actions workflow for a project laid out like ../make. Copy it to .github/workflows/, and set the repository
# variable HEDDLE_DEB_URL to where you keep Heddle's .deb. It needs no GPU: the emulator runs the PTX.
name: models
on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-24.04
    env:
      HEDDLE_CACHE_DIR: ${{ github.workspace }}/.heddle-cache
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - name: Install Heddle
        env:
          URL: ${{ vars.HEDDLE_DEB_URL }}
        run: |
          curl --fail --location --output /tmp/heddle.deb "$URL"
          sudo apt-get install --yes /tmp/heddle.deb
      - uses: actions/cache@v4
        with:
          path: .heddle-cache
          key: heddle-${{ github.sha }}
          restore-keys: heddle-
      - name: Compile
        run: make -j"$(nproc)"
      - name: Verify the rules
        run: for graph in models/*/graph.json; do heddle check "$graph" --verify-rules; done
      - name: Run the golden cases
        run: make check
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: junit
          path: build/junit.xml
