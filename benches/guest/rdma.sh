#!/bin/bash
# Runs in the guest: measures cxemu and Soft-RoCE with perftest, each between two QPs of one
# device. Prints a line of `device<TAB>measure<TAB>value` for each.
set -euo pipefail

ip link add soft0 mtu 9000 up type dummy
ip address add 198.51.100.1/24 dev soft0
modprobe rdma_rxe
rdma link add rxe0 type rxe netdev soft0

# measure NAME COLUMN TOOL [OPTION...]: COLUMN is the one to take from the client's report.
measure() {
    local device command report
    for device in mlx5_0 rxe0; do
        command=("${@:3}" --ib-dev "$device" --gid-index 1 --mtu 4096 --CPU-freq --report_gbits)
        "${command[@]}" > /dev/null &
        until [[ $(ss --no-header --listening --tcp sport 18515) ]]; do
            kill -0 $!
        done
        report=$("${command[@]}" localhost)
        wait $!
        printf '%s\t%s\t%s\n' "$device" "$1" \
            "$(awk -v column="$2" '/#bytes/ { getline; print $column }' <<< "$report")"
    done
}

for verb in write read send; do
    measure "ib_${verb}_bw, 64 KiB (Gb/s)" 4 "ib_${verb}_bw" --size 65536 --duration 4
done
measure "ib_write_bw, 1 MiB (Gb/s)" 4 ib_write_bw --size 1048576 --duration 4 --tx-depth 16
measure "ib_write_bw, 64 B (M/s)" 5 ib_write_bw --size 64 --duration 4
measure "ib_write_bw, 64 B, lists of 32 (M/s)" 5 ib_write_bw --size 64 --duration 4 --post_list 32
measure "ib_read_lat, 64 B, median (us)" 5 ib_read_lat --size 64 --iters 2000
