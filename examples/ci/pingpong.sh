#!/bin/bash
# Runs in a guest with two cards: a test of your own goes here.
set -euo pipefail

ip netns exec peer ibv_rc_pingpong --ib-dev mlx5_1 --gid-idx 1 --iters 100 --chk &
until [[ $(ip netns exec peer ss --no-header --listening --tcp) ]]; do
    kill -0 $!
done
ibv_rc_pingpong --ib-dev mlx5_0 --gid-idx 1 --iters 100 --chk 192.0.2.2
wait $!
