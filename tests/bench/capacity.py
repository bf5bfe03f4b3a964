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


def median_milliseconds(commands: dict[str, list[str]]) -> dict[str, float]:
    """The commands take turns, so that other load falls on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, argv in commands.items():
            began = time.perf_counter()
            subprocess.run(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
            samples[name].append((time.perf_counter() - began) * 1000)
    return {name: statistics.median(times) for name, times in samples.items()}


def write_sysroot(root: Path, nodes: int) -> None:
    """One socket, two disks, a port, a GPU and 32 other PCI functions to a NUMA node; two threads to a core."""
    cpus = nodes * CPUS_PER_NODE
    files = {"proc/meminfo": f"MemTotal: {nodes << 28} kB"}
    files |= {f"sys/devices/system/cpu/{name}": f"0-{cpus - 1}" for name in ("online", "present")}
    for node in range(nodes):
        first = node * CPUS_PER_NODE
        members = f"{first}-{first + CPUS_PER_NODE - 1}"
        directory = f"sys/devices/system/node/node{node}"
        files |= {f"{directory}/cpulist": members, f"{directory}/meminfo": f"Node {node} MemTotal: {1 << 28} kB"}
        files |= {f"{directory}/hugepages/hugepages-{size}kB/nr_hugepages": "4" for size in (2048, 1048576)}
        files |= {f"sys/block/nvme{node}n{disk}/size": "1875385008" for disk in (1, 2)}
        files |= {f"sys/class/net/eth{node}/{name}": "25000" for name in ("speed", "device/vendor")}
        for slot in range(33):
            files[f"sys/bus/pci/devices/{node:04x}:{slot:02x}:00.0/class"] = "0x060400" if slot else "0x030200"
        for cpu in range(first, first + CPUS_PER_NODE):
            topology = f"sys/devices/system/cpu/cpu{cpu}/topology"
            files[f"{topology}/thread_siblings_list"] = f"{cpu & ~1}-{cpu | 1}"
            files[f"{topology}/core_siblings_list"] = members
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text + "\n")


def main(plimsoll: str) -> None:
    capacity = [plimsoll, "capacity", "--output", "json"]
    times = median_milliseconds({"plimsoll capacity": capacity} | {peer: [peer] for peer in PEERS})
    times["the three together"] = sum(times[peer] for peer in PEERS)
    with tempfile.TemporaryDirectory() as directory:
        commands = {}
        for nodes in (1, 2, 4, 8, 16):
            root = Path(directory) / str(nodes)
            write_sysroot(root, nodes)
            argv = [*capacity, "--sysroot", str(root)]
            found = json.loads(subprocess.check_output(argv))["hardware"]["cpus"]
            assert (found["sockets"], found["cores"]) == (nodes, nodes * CPUS_PER_NODE // 2), found
            commands[f"{nodes * CPUS_PER_NODE} CPUs, {nodes} nodes"] = argv
        times |= median_milliseconds(commands)
    for name, milliseconds in times.items():
        print(f"{name:<24}{milliseconds:7.2f} ms")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
