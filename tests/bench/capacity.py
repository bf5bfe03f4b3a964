#!/usr/bin/env python3
"""Times `plimsoll capacity` beside lscpu, lsblk and lspci, then on sysroots of growing size.

usage: tests/bench/capacity.py PLIMSOLL
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 200
PEERS = ["lscpu", "lsblk", "lspci"]
CPUS_PER_NODE = 64
PCI_BRIDGE = "0x060400"
PCI_GPU = "0x030200"


def median_milliseconds(commands: dict[str, list[str]]) -> dict[str, float]:
    """The commands take turns, so that other load falls on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, argv in commands.items():
            began = time.perf_counter()
            subprocess.run(
                argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True
            )
            samples[name].append((time.perf_counter() - began) * 1000)

    return {name: statistics.median(times) for name, times in samples.items()}


def numa_node_files(node: int) -> dict[str, str]:
    """One socket with two threads to a core, two disks, a port, a GPU and 32 other PCI functions."""
    cpus = range(node * CPUS_PER_NODE, (node + 1) * CPUS_PER_NODE)
    cpu_list = f"{cpus[0]}-{cpus[-1]}"
    directory = f"sys/devices/system/node/node{node}"
    files = {
        f"{directory}/cpulist": cpu_list,
        f"{directory}/meminfo": f"Node {node} MemTotal: {1 << 28} kB",
        f"{directory}/hugepages/hugepages-2048kB/nr_hugepages": "4",
        f"{directory}/hugepages/hugepages-1048576kB/nr_hugepages": "4",
        f"sys/block/nvme{node}n1/size": "1875385008",
        f"sys/block/nvme{node}n2/size": "1875385008",
        f"sys/class/net/eth{node}/speed": "25000",
        f"sys/class/net/eth{node}/device/vendor": "25000",
    }

    for slot in range(33):
        device = f"sys/bus/pci/devices/{node:04x}:{slot:02x}:00.0"
        files[f"{device}/class"] = PCI_BRIDGE if slot else PCI_GPU

    for cpu in cpus:
        topology = f"sys/devices/system/cpu/cpu{cpu}/topology"
        files[f"{topology}/thread_siblings_list"] = f"{cpu & ~1}-{cpu | 1}"
        files[f"{topology}/core_siblings_list"] = cpu_list
    return files


def write_sysroot(root: Path, nodes: int) -> None:
    cpu_list = f"0-{nodes * CPUS_PER_NODE - 1}"
    files = {
        "proc/meminfo": f"MemTotal: {nodes << 28} kB",
        "sys/devices/system/cpu/online": cpu_list,
        "sys/devices/system/cpu/present": cpu_list,
    }
    for node in range(nodes):
        files |= numa_node_files(node)

    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text + "\n")


def time_beside_peers(capacity: list[str]) -> dict[str, float]:
    peers = {peer: [peer] for peer in PEERS}
    times = median_milliseconds({"plimsoll capacity": capacity} | peers)
    times["the three together"] = sum(times[peer] for peer in PEERS)
    return times


def time_on_sysroots(capacity: list[str], directory: Path) -> dict[str, float]:
    commands = {}
    for nodes in (1, 2, 4, 8, 16):
        root = directory / str(nodes)
        write_sysroot(root, nodes)
        argv = [*capacity, "--sysroot", str(root)]
        commands[f"{nodes * CPUS_PER_NODE} CPUs, {nodes} nodes"] = argv

        # A wrong answer is not worth timing.
        found = json.loads(subprocess.check_output(argv))["hardware"]["cpus"]
        assert found["sockets"] == nodes, found
        assert found["cores"] == nodes * CPUS_PER_NODE // 2, found

    return median_milliseconds(commands)


def main(plimsoll: str) -> None:
    capacity = [plimsoll, "capacity", "--output", "json"]
    times = time_beside_peers(capacity)
    with tempfile.TemporaryDirectory() as directory:
        times |= time_on_sysroots(capacity, Path(directory))

    for name, milliseconds in times.items():
        print(f"{name:<24}{milliseconds:7.2f} ms")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
