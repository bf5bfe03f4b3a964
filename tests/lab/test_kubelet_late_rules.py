"""The rows of kubelet-rules.jsonl that a kubelet judges only once its runtime answers.

test_kubelet_rules.py holds `check` to each row's verdict. Here the kubelet confirms it.
"""

import json

import pytest
from kubelet_lab import written_rows
from node_lab import wait_for
from profile_lab import STANDALONE

pytestmark = pytest.mark.guest

LATE_ROWS = {row.name: row for row in written_rows() if row.late}

# What the kubelet says of each row that it refuses.
LAST_WORDS = {
    "address": "Failed to listen and serve",
    "checkpoint-cpus": "doesn't match with CPUs in state",
    "checkpoint-memory-total": "the expected machine state is different",
    "checkpoint-policy": "differs from state checkpoint policy",
    "checkpoint-reserved-pinned": "not all reserved cpus",
    "checkpoint-strict": "strictly reserved cpus",
    "cloud-provider": "was specified, but built-in cloud providers are disabled",
    "cpu-option-unknown": "unknown CPU Manager Policy option",
    "cpu-option-without-policy": "received unsupported options",
    "cpu-static-no-reserve": "reserved CPU resources",
    "credential-provider": "Failed to register CRI auth plugins",
    "kernel-defaults": "invalid kernel flag",
    "log-files": "containerLogMaxFiles must be greater than 1",
    "log-max-size": "failed to parse container log max size",
    "memory-static-no-reserve": "is not equal to the value",
    "min-reclaim": "quantities must match",
    "node-ip": "bad --node-ip",
    "numa-over-eight": "more than 8 NUMA Nodes",
    "qos-reserved": "--qos-reserved value failed to parse",
    "reserve-too-much": "invalid Node Allocatable",
    "reserved-cpu-absent": "is not a subset of online-cpus",
    "reserved-memory-sum": "is not equal to the value",
    "secret-strategy": "unknown configmap and secret manager mode",
    "serving-certificate-missing": "absent.crt",
    "soft-grace-syntax": "missing unit in duration",
    "soft-no-grace": "grace period must be specified",
    "swap": "running with swap on",
    "topology-option": "unknown Topology Manager Policy option",
    "unsafe-sysctl": "are not known to be namespaced",
}
# Commands that give the guest a row's machine, and that take it away again.
MACHINE_CHANGES = {
    "swap": (
        "fallocate -l 16M /swap; chmod 600 /swap; mkswap -q /swap; swapon /swap",
        "swapoff /swap",
    ),
    "kernel-defaults": ("echo 0 >/proc/sys/vm/overcommit_memory", ""),
}
# The checkpoint has a sum, so the kubelet must write it. Some memory then goes.
LOSE_MEMORY = """
rm /var/lib/kubelet/memory_manager_state
try_kubelet {flags} >/dev/null
for block in $(ls -dr /sys/devices/system/memory/memory[0-9]*); do
    echo offline >$block/state && break
done
"""
# These need a boot of their own.
OTHER_MACHINES = ("no-memory-controller", "numa-over-eight")

# The kubelet logs this after its resource managers have started.
STARTED = "Starting Kubelet Plugin Manager"
# Prints the row's log up to its exit, or to its start.
TRY_KUBELET = f"""
try_kubelet() {{
    kubelet "$@" >/kubelet.log 2>&1 &
    while kill -0 $! 2>/dev/null && ! grep -q '{STARTED}' /kubelet.log; do sleep 0.5; done
    kill -KILL $! 2>/dev/null
    wait $! 2>/dev/null
    cat /kubelet.log
}}
"""


def script_for(row):
    prepare, restore = MACHINE_CHANGES.get(row.name, ("", ""))
    lines = [prepare, "rm -f /var/lib/kubelet/*_manager_state"]
    for path, text in row.node_files().items():
        lines.append(f"mkdir -p {path.rpartition('/')[0]}")
        lines.append(f"cat >{path} <<'END'\n{text}END")

    if row.name == "checkpoint-memory-total":
        lines.append(LOSE_MEMORY.format(flags=row.command_line()))

    lines.append(f"echo; echo '=== {row.name}'")
    return [*lines, f"try_kubelet {row.command_line()}", restore]


def check_kubelets_verdicts(guest, names):
    lines = [TRY_KUBELET, "systemctl start containerd"]
    for name in names:
        lines += script_for(LATE_ROWS[name])
    guest.write("/try-rows", "\n".join(lines) + "\n")
    output = guest.run("bash /try-rows", seconds=3000).stdout

    logs = dict(part.split("\n", 1) for part in output.split("\n=== ")[1:])
    assert list(logs) == names

    unexpected = {}
    for name, log in logs.items():
        if name in LAST_WORDS:
            is_as_expected = LAST_WORDS[name] in log and STARTED not in log
        else:
            is_as_expected = STARTED in log
        if not is_as_expected:
            unexpected[name] = log.splitlines()[-4:]
    assert not unexpected, json.dumps(unexpected, indent=1)


def test_the_kubelet_gives_each_late_row_its_verdict(boot_guest):
    # The kubelet starts with these two, and `check` calls them errors all the same.
    refused = {name for name, row in LATE_ROWS.items() if row.refused}
    assert refused - set(LAST_WORDS) == {"driver-name", "no-memory-controller"}

    guest = boot_guest(docker=False, cpus=8)
    names = [name for name in LATE_ROWS if name not in OTHER_MACHINES]
    check_kubelets_verdicts(guest, names)


def test_the_kubelet_refuses_a_topology_policy_on_many_nodes(boot_guest, monkeypatch):
    monkeypatch.setenv("LAB_NUMA_NODES", "12")
    check_kubelets_verdicts(boot_guest(docker=False), ["numa-over-eight"])


def test_no_container_starts_without_the_memory_controller(boot_guest, monkeypatch):
    monkeypatch.setenv("LAB_KERNEL_ARGS", "cgroup_disable=memory")
    guest = boot_guest(docker=False, kubelet="configured")

    container = {"name": "main", "image": "localhost/busybox:lab"}
    spec = {"containers": [container], "hostNetwork": True}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}
    guest.write("/etc/kubernetes/manifests/a.json", json.dumps(pod))
    guest.run("cat >>/etc/kubernetes/kubelet.yaml", stdin=STANDALONE)
    guest.run("sed -i 's/ --kubeconfig=[^\"]*//' /etc/default/kubelet")
    guest.run("systemctl start kubelet")

    failure = "journalctl -u kubelet | grep -q 'RunContainerError.*memory.oom.group'"
    wait_for("the container to fail", lambda: guest.succeeds(failure), 120)
    assert "NoMemoryCgroup" in guest.run("plimsoll check", check=False).stdout
