"""Mixed traffic under loss, with rebinding and reloads, for as many seconds as the argument says."""

import random
import sys
import time

import pyverbs.enums as e
from binding import bind, bound_sets, qps, unbind
from support import FAR, NEAR, converse, driver_complaints, faults, run
from verbs import connected

SIZE, REQUESTS = 100_000, 300
OPCODES = e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ, e.IBV_WR_SEND
COUNTERS = {"rx_write_requests": e.IBV_WR_RDMA_WRITE, "rx_read_requests": e.IBV_WR_RDMA_READ}
chance = random.Random(1)


def exchange(server, client):
    """Makes random requests, checks their data, and returns the counts that they must cause."""
    opcodes = chance.choices(OPCODES, k=REQUESTS)
    for opcode in opcodes:
        data = chance.randbytes(chance.randint(1, chance.choice([100, SIZE])))
        source, sink = (server, client) if opcode == e.IBV_WR_RDMA_READ else (client, server)
        source.mr.write(data, len(data))
        if opcode == e.IBV_WR_SEND:
            server.post_receive([(0, SIZE)])
        client.post(opcode, [(0, len(data))])
        client.completion()
        if opcode == e.IBV_WR_SEND:
            assert server.completion().byte_len == len(data)
        assert sink.mr.read(len(data), 0) == data
    return {name: opcodes.count(opcode) for name, opcode in COUNTERS.items()}


def one_round():
    with connected(FAR, NEAR, SIZE) as (server, client), faults("packet probability=0.01 do=drop"):
        before = exchange(server, client)
        bind(server)
        bound = exchange(server, client)
        counter = bound_sets()[qps(server)]
        unbind(server, counter["cntn"])
        after = exchange(server, client)
        port = FAR.counters()
        for name in COUNTERS:
            assert counter[name] == bound[name], (name, counter, bound)
            assert port[name] == before[name] + bound[name] + after[name], (name, port)
        converse(FAR.inside("iperf3 --server --one-off"), f"iperf3 -c {FAR.address} --bytes 5M")
    run("modprobe -r mlx5_ib mlx5_core && cxemu-setup")


end = time.monotonic() + int(sys.argv[1])
while time.monotonic() < end:
    one_round()
    assert driver_complaints() == []
    # The host looks at cxemu's process meanwhile.
    input("round\n")
