# For .gitlab-ci.yml. Set the variable CXEMU_REPOSITORY to the URL of cxemu's source.
variables:
  CXEMU_CACHE: $CI_PROJECT_DIR/.cxemu

default:
  image: rust:trixie
  cache:
    key:
      files: [cxemu.lock]
    paths: [.cxemu/entries, .cxemu/bin]
  before_script:
    - apt-get update && apt-get install --yes mmdebstrap debian-archive-keyring
    - export PATH="$CXEMU_CACHE/bin:$PATH"
    - command -v cxemu || cargo install --locked --root "$CXEMU_CACHE" --git "$CXEMU_REPOSITORY" cxemu

test:
  script:
    - cxemu run --cards 2 --timeout 600 -- examples/ci/pingpong.sh

campaign:
  parallel:
    matrix:
      - SHARD: ["1", "2"]
  script:
    # Status 1 means failed cases, which the merged report tells of.
    - cxemu campaign run examples/ci/campaign.toml --shard "$SHARD/2" --results "shard-$SHARD.jsonl" || [ $? = 1 ]
  artifacts:
    paths: [shard-*.jsonl]

report:
  needs: [campaign]
  script:
    - cxemu campaign merge shard-*.jsonl --junit junit.xml --html report.html
  artifacts:
    when: always
    paths: [report.html]
    reports:
      junit: junit.xml
