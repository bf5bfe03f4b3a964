"""Holds `check`'s rules for dockerd against `dockerd --validate`."""

import json
import os
import random
import re

import pytest
from runtime_lab import SUITES, check_errors, dockerd_from, node_root, on_every_core

pytestmark = pytest.mark.validators

CASES = int(os.environ.get("PLIMSOLL_CASES", 20))
SEED = int(os.environ.get("PLIMSOLL_SEED", 1))
DAEMON = "/etc/docker/daemon.json"
UNIT = "/etc/systemd/system/docker.service"
# dockerd refuses any configuration unless it finds docker-proxy, which it does not run.
ANY_PROXY = "--userland-proxy-path=/bin/true"

KEYS = [
    {"debug": True},
    {"debug": "yes"},
    {"live-restore": True},
    {"live_restore": True},
    {"log-opts": {"max-size": "10m"}},
    {"log-opts": {"max-file": 3}},
    {"labels": ["a=b"]},
    {"hosts": ["unix:///run/other.sock"]},
    {"data-root": "/srv/docker"},
    {"graph": "/srv/docker"},
    {"features": {"containerd-snapshotter": True}},
    {"proxies": {"http-proxy": "http://proxy.example"}},
    {"registry-mirrors": ["https://mirror.example"]},
    {"frobnicate": {}},
    {"frobnicate": {"much": 1}},
    {"oom-score-adjust": -500},
    {"api-cors-header": "*"},
    {"cluster-advertise": "eth0:2376"},
    {"cluster-store-opts": {"a": "b"}},
    {"resolv-conf": "/etc/resolv.conf"},
    {"swarm-raft-election-tick": 10},
    {"containerd-plugin-namespace": "plugins"},
    {"containerd-plugins-namespace": "plugins"},
    {"min-api-version": "1.24"},
    {"bridge-accept-fwmark": "1"},
    {"bip6": "fd00::1/64"},
    {"host-gateway-ips": ["192.0.2.1"]},
    {"ip-forward-no-drop": True},
    {"allow-direct-routing": True},
    {"allow-nondistributable-artifacts": []},
]
FLAGS = [
    "-H fd://",
    "--debug",
    "--label=c=d",
    "--labels=c=d",
    "--log-opt max-size=1m",
    "--data-root=/srv/other",
    "--graph=/srv/docker",
    "-g /srv/docker",
    "--frobnicate",
    "--oom-score-adjust=-500",
    "--api-cors-header=*",
    "--feature=cdi=true",
    "--http-proxy=http://other.example",
    "--registry-mirror=https://other.example",
    "--ip-forward-no-drop",
]


@pytest.fixture(scope="module", params=SUITES)
def dockerd(request):
    return dockerd_from(request.param)


def node_files(keys, flags):
    unit = f"[Service]\nExecStart=/usr/sbin/dockerd {flags}\n"
    return {DAEMON: json.dumps(keys), UNIT: unit}


def disagreements(plimsoll, dockerd, rows):
    def try_row(row):
        keys, flags = row
        with node_root(node_files(keys, flags)) as root:
            file = f"--config-file={root}{DAEMON}"
            real = dockerd.run("--validate", file, ANY_PROXY, *flags.split())
            errors = check_errors(plimsoll, root, f"--docker-version={dockerd.version}")

        assert real.returncode != 0 or "configuration OK" in real.stderr
        agrees = bool(errors) == (real.returncode != 0)
        return None if agrees else (row, real.stderr[:200], errors)

    return [it for it in on_every_core(try_row, rows) if it]


def test_each_key_and_flag_alone(plimsoll, dockerd):
    rows = [(keys, "") for keys in KEYS] + [({}, flags) for flags in FLAGS]
    rows += [
        ({"features": {"buildkit": True}}, "--feature=cdi=true"),
        ({"proxies": {"no-proxy": "a.example"}}, "--no-proxy=b.example"),
    ]
    assert disagreements(plimsoll, dockerd, rows) == []


def test_random_keys_beside_random_flags(plimsoll, dockerd):
    dice = random.Random(SEED)
    rows = [
        (dice.choice(KEYS[:13]) | dice.choice(KEYS[:14]), dice.choice(FLAGS))
        for _ in range(CASES)
    ]
    assert disagreements(plimsoll, dockerd, rows) == []


def test_every_flag_that_dockerd_lists_is_known(plimsoll, dockerd):
    listed = re.findall(
        r"^ +(?:-., )?(--[a-z0-9-]+)", dockerd.run("--help").stdout, re.M
    )
    assert len(listed) > 70

    with node_root(node_files({}, " ".join(listed))) as root:
        errors = check_errors(plimsoll, root, f"--docker-version={dockerd.version}")
    assert [it["message"] for it in errors if "Flag" in it["code"]] == []
