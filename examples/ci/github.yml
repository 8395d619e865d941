# For .github/workflows/. Set the variable CXEMU_REPOSITORY to the URL of cxemu's source.
name: RDMA
on: [push, pull_request]

env:
  CXEMU_CACHE: /home/runner/cxemu

jobs:
  test:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    env:
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          key: cxemu-${{ hashFiles('cxemu.lock') }}
          path: |
            ~/cxemu/entries
            ~/.cargo/bin/cxemu
      - run: sudo apt-get update && sudo apt-get install --yes mmdebstrap debian-archive-keyring
      - run: sudo chmod a+rw /dev/kvm
      - run: command -v cxemu || cargo install --locked --git "${{ vars.CXEMU_REPOSITORY }}" cxemu
      - run: cxemu run --cards 2 --timeout 600 -- examples/ci/pingpong.sh
        if: matrix.shard == 1
      # Status 1 means failed cases, which the merged report tells of.
      - run: cxemu campaign run examples/ci/campaign.toml --shard "$SHARD/2" --results "shard-$SHARD.jsonl" || [ $? = 1 ]
      - uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: shard-*.jsonl

  report:
    needs: test
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache/restore@v4
        with:
          key: cxemu-${{ hashFiles('cxemu.lock') }}
          path: |
            ~/cxemu/entries
            ~/.cargo/bin/cxemu
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: cxemu campaign merge shard-*.jsonl --junit junit.xml --html report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: report.html
