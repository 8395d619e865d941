# shellcheck shell=bash
# The guest's half of scripts/kernel-selftests. Each argument is a test with its options.
export NETIF=eth0 REMOTE_TYPE=netns REMOTE_ARGS=peer PYTHONPYCACHEPREFIX=/run/pycache
export LOCAL_V4=192.0.2.1 REMOTE_V4=192.0.2.2 LOCAL_V6=2001:db8::1 REMOTE_V6=2001:db8::2
export KSFT_MACHINE_SLOW=yes

sysctl -qw net.ipv6.conf.eth0.keep_addr_on_down=1
ip link set eth0 mtu 1500
ip -netns peer link set eth1 mtu 1500
ip address add $LOCAL_V6/64 dev eth0 nodad
ip -netns peer address add $REMOTE_V6/64 dev eth1 nodad

cd tools/testing/selftests/drivers/net || exit
failed=()
for test in "$@"; do
    echo "== $test, at $SECONDS s"
    read -ra words <<< "$test"
    [[ $test == *.py* ]] && interpreter=python3 || interpreter=bash
    timeout 900 "$interpreter" "${words[@]}" || failed+=("${words[0]}")
done
echo "== failed: ${failed[*]:-none}"
((${#failed[@]} == 0))
