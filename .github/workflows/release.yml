name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-22.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@1.95.0
      - name: Build the command, and check that the tag names its version
        run: |
          cargo build --locked --release --package heter-cli
          test "$(target/release/heter-ps --version)" = "heter-ps ${GITHUB_REF_NAME#v}"
          target/release/heter-ps demo
          mkdir dist
          tar -czf "dist/heter-ps-$GITHUB_REF_NAME-x86_64-linux.tar.gz" LICENSE -C target/release heter-ps
      - uses: PyO3/maturin-action@v1
        with:
          args: --locked --release --out dist --target-dir target/wheel
          manylinux: "2_28"
          rust-toolchain: 1.95.0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Train a row from the wheel
        run: |
          pip install dist/*.whl
          python -c "import heter_ps; assert heter_ps.Table(1).push([7], [[1.0]])"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --notes "See CHANGELOG.md."
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
