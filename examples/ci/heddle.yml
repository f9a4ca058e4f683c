# A GitHub Actions workflow for a project laid out like ../make. Copy it to .github/workflows/, and set the repository
# variable HEDDLE_WHEEL_URL to where you keep Heddle's wheel. The URL must end in the wheel's file name, from which pip
# reads its version and platform. The job builds nothing, and needs no GPU: the emulator runs the PTX.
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
      - uses: actions/setup-python@v5
        with:
          python-version: '3.12'
      - name: Install Heddle
        env:
          URL: ${{ vars.HEDDLE_WHEEL_URL }}
        run: pip install "$URL"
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
