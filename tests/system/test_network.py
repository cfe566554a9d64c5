"""--net and --forward. Every server and client is the test's own, on loopback."""

import json
import re
import socket

import pytest

from harness import SYSCALL_ENTRY, output, tprof
from test_compare import compare, runs

GATEWAY = "10.0.2.2"

# Runs where tprof-vm does, which may be the rig. The guest says when its own server listens.
BOTH_WAYS = """
wait_for() {{ until grep -qs "$1" "$2"; do kill -0 $3 || exit 9; sleep 0.2; done; }}
iperf3 -s -1 --forceflush -B 127.0.0.1 -p {host_port} >server.log &
server=$!
trap 'kill $server $guest 2>/dev/null' EXIT
wait_for listening server.log $server
"$@" >guest.log &
guest=$!
wait_for listening guest.log $guest
cat /proc/net/tcp >sockets
iperf3 -c 127.0.0.1 -p {forwarded} -n 8M -J >inward.json
wait $guest
"""


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@pytest.mark.thorough_on_kvm
def test_iperf3_runs_both_ways_with_whole_stacks_through_virtio_net(quick_machine, tmp_path):
    host_port, forwarded = free_ports(2)
    script = f"./iperf3 -c {GATEWAY} -p {host_port} -n 8M; ./iperf3 -s -1 --forceflush -p 5201"
    options = "--net", "user,host-loopback", "--forward", f"{forwarded}:5201"
    options += "--copy", output("which", "iperf3").strip(), "-e", "probe:start_xmit"
    command = quick_machine.command(*options, "--", "sh", "-ec", script)
    driver = BOTH_WAYS.format(host_port=host_port, forwarded=forwarded)
    result = quick_machine.host.run(["sh", "-c", driver, "sh", *command], tmp_path).expect()
    for log in "server.log", "guest.log":
        assert re.search(r" [\d.]+ MBytes .* receiver", (tmp_path / log).read_text())
    inward = json.loads((tmp_path / "inward.json").read_text())["end"]
    assert inward["sum_sent"]["bytes"] >= 8 << 20 and inward["sum_received"]["bytes"] > 0
    listening = re.findall(
        rf"(\w+):{forwarded:04X} \w+:0000 0A", (tmp_path / "sockets").read_text()
    )
    assert listening == ["0100007F"]
    recording = result.recording
    assert recording.functions["start_xmit"]["module"] == "virtio_net"
    assert recording.report()["stacks"]["truncated"] == 0
    [leaf] = {frames[-1] for frames, _ in recording.stacks}
    assert recording.share_with_path(leaf, "__dev_queue_xmit", "dev_hard_start_xmit") == 1
    assert recording.share_with_path(leaf, SYSCALL_ENTRY, "tcp_sendmsg") > 0


# The second try sends 127.0.0.1 out through the card, as only a guest's root can.
KEPT_OUT = """
cat /etc/resolv.conf
udhcpc -n -q -s /bin/true 2>&1
nc -w 2 {gateway} {port} </dev/null || echo no gateway
ip addr flush dev lo
echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet
ip route get 127.0.0.1
nc -w 2 127.0.0.1 {port} </dev/null || echo no loopback
"""


def test_the_hosts_loopback_is_out_of_reach_unless_asked_for(tcg, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = KEPT_OUT.format(gateway=GATEWAY, port=server.getsockname()[1])
        result = tcg.script(tmp_path, script, "--net", "user", "-e", "cycles").expect()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    for words in (
        "nameserver 10.0.2.3",
        "lease of 10.0.2.15",
        "no gateway",
        "dev eth0",
        "no loopback",
    ):
        assert words in result.stdout
    verdict = compare(tmp_path, ["tprof.data"], runs(tmp_path, "other", 1), "--force").stdout
    assert "a network answers at the host's pace" in verdict


def test_a_port_in_use_is_an_error_before_the_boot(tcg, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        result = tcg.script(tmp_path, "true", "--net", "user", "--forward", f"{port}:80")
    assert f"port {port}: Address already in use" in result.expect(125).stderr


@pytest.mark.parametrize(
    "options, words",
    [
        ("--net tap", "Use user"),
        ("--forward 8080:80", "Add --net user"),
        ("--net user --forward 8080", "HOSTPORT:GUESTPORT"),
        ("--net user --forward 0:80", "HOSTPORT:GUESTPORT"),
        ("--net user --forward 8080:65536", "HOSTPORT:GUESTPORT"),
    ],
)
def test_a_bad_option_says_what_to_give(tcg, tmp_path, options, words):
    assert words in tprof(tmp_path, "--kernel", tcg.kernel, *options.split()).expect(125).stderr


# Drives the card by hand, with rings in memory that the kernel leaves alone. The one buffer is too
# short to receive into, and is not one that the device may read.
CORRUPT = """
card=$(readlink -f /sys/class/net/eth0/device/..)
basename $card >$card/driver/unbind; echo 1 >$card/enable
bar=$(head -n 1 $card/resource | cut -d' ' -f1)
put() { devmem $((bar + $1)) $2 $3; }
for queue in 0 1; do
    put 20 8 0; put 20 8 3; put 8 32 1; put 12 32 1; put 20 8 11
    put 22 16 $queue; put 24 16 4
    put 32 32 0xc0000; put 40 32 0xc1000; put 48 32 0xc2000; put 28 16 1
    devmem 0xc0000 64 0xc3000; devmem 0xc0008 32 16; devmem 0xc000c 16 2; devmem 0xc1002 16 1
    put 20 8 15; put $((4096 + 4 * queue)) 16 $queue
    until [ $(devmem $((bar + 20)) 8) = 0x4F ]; do sleep 0.1; done
    echo stopped $queue
done
"""


@pytest.mark.thorough
def test_a_corrupt_queue_stops_the_card_and_nothing_else(kvm, tmp_path):
    options = "--net", "user", "--no-profile", "--append", "iomem=relaxed"
    assert kvm.script(tmp_path, CORRUPT, *options).expect().stdout == "stopped 0\nstopped 1\n"
