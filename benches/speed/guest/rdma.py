"""The guest's half of rdma.rs. Prints one JSON object of figures."""

import ctypes
import json
import mmap
import os
import time
from pathlib import Path
from statistics import median

from pyverbs.enums import IBV_ACCESS_ON_DEMAND, IBV_QP_STATE, IBV_WR_RDMA_WRITE
from pyverbs.mr import MR
from support import NEAR, converse, run, run_json
from verbs import ACCESS, connected

DEVICES = {"cxemu": NEAR.device, "Soft-RoCE": "rxe0"}
GIGABITS, MILLIONS, MEDIAN = 3, 4, 4
figures: dict[str, float] = {}


def set_up() -> None:
    run("ip link add soft0 mtu 9000 up type dummy && ip address add 198.51.100.1/24 dev soft0")
    run("modprobe rdma_rxe && rdma link add rxe0 type rxe netdev soft0")
    [modes] = run_json(f"rdma -j statistic mode supported link {NEAR.link}")
    names = ",".join(modes["supported optional-counters"])
    run(f"rdma statistic set link {NEAR.link} optional-counters {names}")


def perftest(name: str, command: str, column: int, scale: float, only: str = "") -> None:
    """Runs between two QPs of each device, and takes a column of the client's report."""
    for owner, device in DEVICES.items():
        if only not in owner:
            continue
        server = f"{command} -d {device} --gid-index 1 --mtu 4096 --CPU-freq --report_gbits"
        _, report = converse(server, f"{server} localhost")
        row = report.partition("#bytes")[2].splitlines()[1]
        figures[f"{owner}/{name}"] = float(row.split()[column]) * scale


def stream(verb: str, size: int) -> None:
    depth = "--tx-depth 16" if size >= 1 << 20 else ""
    command = f"ib_{verb}_bw --size {size} --duration 4 {depth}"
    perftest(f"{verb}/{size}", command, GIGABITS, 1e9 / 8)


def command_latency() -> None:
    """The driver's own average for QUERY_QP, with the card idle and with it busy."""
    size, statistics = 1 << 30, next(Path("/sys/kernel/debug/mlx5").glob("*/commands/QUERY_QP"))
    with connected(NEAR, NEAR, size) as (_, client):

        def query(name: str) -> None:
            (statistics / "reset").write_text("0")
            end = time.monotonic() + 0.5
            while time.monotonic() < end:
                client.qp.query(IBV_QP_STATE)
            figures[f"command/{name}"] = int((statistics / "average").read_text()) / 1e9

        query("idle")
        for _ in range(32):
            client.post(IBV_WR_RDMA_WRITE, [(0, size)])
        query("busy")
        assert client.cq.poll(32)[0] < 32, "the WRITEs ended before the commands did"


def page_faults() -> None:
    """A WRITE from each page of a region that is paged on demand, twice."""
    pages = 1000
    with connected(NEAR, NEAR) as (_, client):
        memory = mmap.mmap(-1, pages * 4096, mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        client.mr = MR(client.pd, len(memory), ACCESS | IBV_ACCESS_ON_DEMAND, address=address)
        for name in "absent", "present":
            times = []
            for page in range(pages):
                start = time.monotonic()
                client.post(IBV_WR_RDMA_WRITE, [(page * 4096, 8)])
                while not client.cq.poll(1)[0]:
                    os.sched_yield()
                times.append(time.monotonic() - start)
            figures[f"page/{name}"] = median(times)


def main() -> None:
    set_up()
    for size in map(int, os.environ["SIZES"].split()):
        stream("write", size)
    for verb in "read", "send":
        stream(verb, 64 << 10)
        stream(verb, 1 << 20)
    deep = "--tx-depth 2048 --rx-depth 8192 --recv_post_list 32"
    perftest("deep", f"ib_send_bw --size 65536 --duration 4 {deep}", GIGABITS, 1e9 / 8)
    for name, options in ("singly", ""), ("lists", "--post_list 32"):
        perftest(name, f"ib_write_bw --size 64 --duration 4 {options}", MILLIONS, 1e6)
    perftest("latency", "ib_read_lat --size 64 --iters 2000", MEDIAN, 1e-6)
    dc = "ib_write_bw --connection DC --size 1048576 --duration 4 --tx-depth 16"
    perftest("dc", dc, GIGABITS, 1e9 / 8, only="cxemu")
    page_faults()
    command_latency()
    print(json.dumps(figures))


main()
