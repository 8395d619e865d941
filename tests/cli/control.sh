#!/bin/bash
# Runs in a guest with three cards, for control.rs.
set -euo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR

readonly PORT=/sys/class/infiniband/mlx5_0/ports/1
readonly CARDS="4: ACTIVE ffff:c000:0201 mtu 9000 192.0.2.1/24
4: ACTIVE ffff:c000:0202 mtu 9000 192.0.2.2/24
4: ACTIVE ffff:c000:0203 mtu 9000 192.0.2.3/24"

same() {
    [[ $1 == "$2" ]] || { echo "got '$1', expected '$2'" >&2; return 1; }
}

own() {
    cxemu ctl counters | awk -v name="$1" '$1 == name { print $2 }'
}

# The driver keeps a reading for a few milliseconds.
seen() {
    sleep 0.1
    cat "$PORT/hw_counters/$1"
}

await_state() {
    until grep -q "$1" "$PORT/state"; do sleep 0.05; done
}

describe_cards() {
    local card port gid address namespaces=("" peer peer2)
    for card in 0 1 2; do
        port=/sys/class/infiniband/mlx5_$card/ports/1
        # Reading a GID that is not set fails.
        gid=$(cat "$port"/gids/? 2> /dev/null | grep -om1 'ffff:c000:.*') || true
        address=$(ip ${namespaces[card]:+-n "${namespaces[card]}"} -4 address show "eth$card" |
            grep -oE 'mtu [0-9]+|192[0-9./]+')
        echo "$(< "$port/state") $gid ${address//$'\n'/ }"
    done
}

echo ready
read -r _
same "$(describe_cards)" "$CARDS"
same "$(own tx_errors_phy)" 42

# Clients take turns on the one port.
clients=()
for value in {1..8}; do
    cxemu ctl counters set "rx_prio$((value - 1))_packets" "${value}000000" &
    clients+=($!)
done
for client in "${clients[@]}"; do wait "$client"; done
same "$(own rx_prio7_packets)" 8000000

# One client dies with many replies unread, and one in the middle of its request.
printf '{"id":1,"command":"counters"}\n%.0s' {1..100} > /dev/cxemu-control
printf '{"id":2,"command":"fault_' > /dev/cxemu-control
cxemu ctl objects --json | python3 -c '
import json, sys
assert [qp["state"] for qp in json.load(sys.stdin)["qp"] if qp["type"] == "GSI"] == ["RTS"]'

# One dropped packet costs one NAK, and 20 WRITEs wrap the counter.
cxemu ctl counters set rx_write_requests $((2 ** 32 - 5))
same "$(seen rx_write_requests)" 4294967291
cxemu ctl fault add packet opcode=RDMA_WRITE_MIDDLE nth=5 do=drop
ib_write_bw --ib-dev mlx5_0 --CPU-freq --iters 20 > /dev/null &
until [[ $(ss --no-header --listening --tcp sport 18515) ]]; do sleep 0.1; done
ib_write_bw --ib-dev mlx5_0 --CPU-freq --iters 20 192.0.2.1 > /dev/null
wait $!
same "$(seen rx_write_requests) $(seen packet_seq_err) $(seen out_of_sequence)" "15 1 1"

cxemu ctl fault add 'cmd op=QUERY_Q_COUNTER do=fail status=RESOURCE_BUSY syndrome=0x5a7939'
[[ $(seen out_of_buffer 2>&1) == *busy ]]
[[ $(dmesg) == *QUERY_Q_COUNTER*0x5a7939* ]]
same "$(cxemu ctl fault list | awk '$1 == 2 { print $2, $3 }')" "5 1"
cxemu ctl fault clear
same "$(seen out_of_buffer)" 0

cxemu ctl link down
await_state DOWN
cxemu ctl link up
await_state ACTIVE
same "$(own link_down_events_phy)" 1

# The cards get their names and addresses again, and a second set-up does no harm.
modprobe -r mlx5_ib mlx5_core
cxemu-setup
cxemu-setup
same "$(describe_cards)" "$CARDS"
