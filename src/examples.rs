//! What `--help` and the man pages end with.

pub const ALL: &str = "Examples:
  cxemu demo                  See the card work
  cxemu run -- ibv_devinfo    Run a command in a guest that has it
  cxemu doctor                Find what this host lacks";

pub const RUN: &str = "Examples:
  cxemu run -- ibv_devinfo
  cxemu run --cards 2 --fault 'packet probability=0.01 do=drop' -- ./my-test.sh
  cxemu run --kernel stable --driver-patch my.patch --trace trace.jsonl -- rdma statistic
  cxemu run --root unpacked-image -- /app/test

The exit status is the command's, or 123 for a kernel oops, WARN or finding, 124 for a timeout,
and 125 if cxemu failed.";

pub const CTL: &str = "Examples:
  cxemu ctl counters --json
  cxemu ctl counters set rx_write_requests 0xfffffffe
  cxemu ctl fault add 'cmd op=QUERY_Q_COUNTER nth=2 do=fail'
  cxemu ctl --control card.sock link down";

pub const SERVE: &str = "Examples:
  cxemu serve --socket card.sock --control control.sock";

pub const CAMPAIGN: &str = "Examples:
  cxemu campaign run sweep.toml --html report.html
  cxemu campaign run sweep.toml --shard 1/2 --results 1.jsonl
  cxemu campaign merge 1.jsonl 2.jsonl --junit report.xml";

pub const TOP: &str = "Examples:
  cxemu top
  cxemu top --control control.sock --interval 0.5";

pub const TRACE: &str = "Examples:
  cxemu trace trace.jsonl --failed
  cxemu trace trace.jsonl --op _QP --where qpn=0x104
  cxemu trace trace.jsonl --perfetto timeline.json";
