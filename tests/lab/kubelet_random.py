"""Seeded random files and flags for a kubelet, about half of which it refuses.

Only values that a kubelet judges before it dials its runtime are drawn badly, since only
those can be confirmed without a guest.
"""

import json
import random
import re
from pathlib import Path
from typing import Any

from kubelet_lab import CLIENT_CA, HEADER, Row
from node_lab import REPOSITORY

DROP_INS = "/etc/kubernetes/kubelet.conf.d"

NUMBERS = [-1001, -2, -1, 0, 1, 2, 31, 32, 79, 80, 85, 100, 101, 65535, 65536, 2**31]
DURATIONS = ["0s", "-1s", "500us", "1ms", "100ms", "1s", "3s", "2m", "5m", "301s", "2h"]
NOT_DURATIONS = ["", "10", "1d", "1h0"]
WRONG_TYPES: list[Any] = ["text", "1", 1, 1.5, True, [], [1], {}, {"a": 1}]

# These keys take any number or duration at first, and refuse some later.
JUDGED_LATE: dict[str, list[Any]] = {
    "containerLogMaxFiles": [2, 10],
    "syncFrequency": ["1m", "10s"],
}
# `protectKernelDefaults` is judged late too, so each node has what that demands.
KERNEL_DEFAULTS = {
    "/etc/sysctl.d/kubelet.conf": (
        "vm.overcommit_memory = 1\nkernel.panic = 10\nkernel.panic_on_oops = 1\n"
    )
}
# The verdict on these depends on the cgroups of the machine that runs the test.
BY_MACHINE = ["failCgroupV1", "singleProcessOOMKill"]
ENFORCEMENTS = ["pods", "none", "system-reserved", "kube-reserved", "all"]
ENFORCEMENTS += ["system-reserved-compressible", "kube-reserved-compressible"]
NAMES = ["a", "A_b.c", "x" * 63, "x" * 64, "", "-a", "a/b", "a b", "é", "1"]
DOMAINS = ["", "", "a.test/", "A.test/", "/", "k8s.io/", "node.kubernetes.io/"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule", "noschedule", ""]

CHOICES: dict[str, list[Any]] = {
    "authentication.x509.clientCAFile": [CLIENT_CA, "/etc/kubernetes/no.crt", ""],
    "authorization.mode": ["Webhook", "AlwaysAllow", "RBAC", ""],
    "address": ["0.0.0.0", "::", "010.0.0.1"],
    "cgroupDriver": ["systemd", "cgroupfs", ""],
    "cgroupRoot": ["/", ""],
    "clusterDNS": [["10.96.0.10"], ["10.96.0.300"], []],
    "clusterDomain": ["cluster.local", "a b"],
    "evictionHard": [{"memory.available": "200Mi"}, {"nodefs.available": "0%"}, {}],
    "hairpinMode": ["none", "hairpin-veth", "promiscuous-bridge", "veth", ""],
    "imagePullCredentialsVerificationPolicy": [
        "NeverVerify",
        "NeverVerifyAllowlistedImages",
        "Never",
        "",
    ],
    "kubeReserved": [{"cpu": "100m", "memory": "1Gi"}, {}],
    "kubeReservedCgroup": ["/kube.slice", ""],
    "logging.flushFrequency": [0, "5s", 5000000000, "soon"],
    "logging.format": ["text", "json", "", "yaml"],
    "logging.options.json.infoBufferSize": ["0", 0, "1Ki", "much"],
    "logging.options.json.splitStream": [True, False],
    "logging.options.text.splitStream": [True, False],
    "logging.verbosity": [0, 2, -1],
    "logging.vmodule": [[], [{"filePattern": "a*", "verbosity": 2}], [{}]],
    "memorySwap.swapBehavior": ["", "NoSwap", "LimitedSwap", "UnlimitedSwap", "On"],
    "memoryThrottlingFactor": [0, 0.5, 0.9, 1, 1.1],
    "podLogsDir": ["/logs", "logs", "/logs/", "/a//b", "/a/../b", "/é", "", "/"],
    "preloadedImagesVerificationAllowlist": [
        [],
        ["a.test/*"],
        ["a.test:5000/b"],
        ["a.test/b:1"],
        ["b"],
        ["a.test/*/b"],
    ],
    "reservedMemory": [
        [{"numaNode": 0, "limits": {"memory": "1Gi"}}],
        [{"numaNode": 0, "limits": {"memory": 1000, "hugepages-2Mi": "2Mi"}}],
        [{"numaNode": 0, "limits": {"memory": "1GB"}}],
        [{"numaNode": "0", "limits": {"memory": "1Gi"}}],
        [{"limits": {"memory": "1Gi"}}, {"limits": {"memory": "2Gi"}}],
    ],
    "reservedSystemCPUs": ["0", "0-1,3", "", "1-0", "a"],
    "showHiddenMetricsForVersion": ["", "1.28", "1.30", "1.33"],
    "shutdownGracePeriodByPodPriority": [
        [],
        [{"priority": 1, "shutdownGracePeriodSeconds": 5}],
        [{"priority": "high"}],
    ],
    "staticPodURLHeader": [{"a": ["b"]}, {"a": "b"}],
    "systemCgroups": ["/system.slice", ""],
    "systemReservedCgroup": ["/system.slice", ""],
    "tlsCipherSuites": [["TLS_AES_128_GCM_SHA256"], ["AES128-SHA"], []],
    "tlsMinVersion": ["VersionTLS12", "VersionTLS13", "1.2", ""],
    "topologyManagerPolicy": ["none", "restricted", "single-numa-node", "on", ""],
    "topologyManagerScope": ["pod", "container", "node", ""],
    "tracing.endpoint": ["localhost:4317", "dns://localhost:1", "http://localhost:1"],
    "tracing.samplingRatePerMillion": [0, 100, -1, 1000001],
    "userNamespaces.idsPerPod": [65536, 131072, 70000, 0, 2**32],
}
# The gates that a rule of some key depends on.
RULE_GATES = """AllAlpha AllBeta CustomCPUCFSQuotaPeriod GracefulNodeShutdown
    GracefulNodeShutdownBasedOnPodPriority ImageMaximumGCAge KubeletCrashLoopBackOffMax
    KubeletEnsureSecretPulledImages KubeletTracing LoggingAlphaOptions LoggingBetaOptions
    NodeLogQuery NodeSwap RotateKubeletServerCertificate""".split()
# Flags that set no key, and other spellings of those that do.
OTHER_FLAGS = """--v=2 -v3 --v=high --v=-1 --vmodule=a=1 --vmodule=a --logging-format=json
    --logging-format=xml --log-flush-frequency=1 --log-text-split-stream
    --log-json-info-buffer-size=1Mi --cloud-provider=external --cloud-config=
    --register-schedulable --keep-terminated-pod-volumes --containerd-namespace=a
    --pod-infra-container-image=a --maximum-dead-containers=x --housekeeping-interval=5
    --enable-load-reader=maybe --node-ip=192.0.2.1 --max_pods=0x20 --max-pods=08
    --healthz-bind-address=here --eviction-hard=memory.available=1Gi --kube-reserved=cpu
    --reserved-memory=0:memory=1Gi;1:memory=1Gi --reserved-memory=0:cpu=1 --runonce
    --manifest-url-header=a --feature-gates=NodeSwap --exit-on-lock-contention stray
    --experimental-allocatable-ignore-eviction --logtostderr --frobnicate""".split()


def table(name: str) -> list[list[str]]:
    """The words of each row of a table that is compiled into plimsoll."""
    (path,) = Path(REPOSITORY, "agent/core/src/node").rglob(name)
    return [line.split() for line in path.read_text().splitlines() if line[0] != "#"]


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.fields = {row[0]: row for row in table("kubelet-keys.txt")}
        self.gates = [row[0] for row in table("kubelet-gates.txt")]

        plain = ("whole", "duration", "switch")
        self.keys = [name for name, row in self.fields.items() if row[1] in plain]
        self.keys = [name for name in self.keys if name not in BY_MACHINE]
        self.keys += 2 * [*CHOICES, "enforceNodeAllocatable", "registerWithTaints"]

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def label(self) -> tuple[str, str]:
        names = NAMES if self.chance(0.4) else NAMES[:3]
        pick = self.random.choice
        return pick(DOMAINS) + pick(names), pick(names)

    def value(self, key: str) -> Any:
        pick = self.random.choice
        if key in JUDGED_LATE:
            return pick(JUDGED_LATE[key])
        if key in CHOICES:
            return pick(CHOICES[key])
        if key == "enforceNodeAllocatable":
            return self.random.choices(ENFORCEMENTS, k=pick([0, 1, 1, 2]))
        if key == "registerWithTaints":
            name, value = self.label()
            return [{"key": name, "value": value, "effect": pick(EFFECTS)}]

        kind = self.fields[key][1]
        if kind == "switch":
            return self.chance(0.5)
        if kind == "duration":
            return pick(NOT_DURATIONS if self.chance(0.05) else DURATIONS)
        return pick(NUMBERS)

    def feature_gates(self) -> dict[str, bool]:
        names = RULE_GATES if self.chance(0.7) else [*self.gates, "NodeSwop"]
        chosen = self.random.sample(names, self.random.randint(1, 2))
        return {name: self.chance(0.6) for name in chosen}

    def file(self, keys: list[str]) -> str:
        """Its lines, below the header."""
        config: dict[str, Any] = {}
        for key in keys:
            *parents, last = key.split(".")
            place = config
            for parent in parents:
                place = place.setdefault(parent, {})

            place[last] = self.value(key)
            if self.chance(0.03):
                others = [it for it in WRONG_TYPES if type(it) is not type(place[last])]
                place[last] = self.random.choice([None, *others])

        if self.chance(0.3):
            config["featureGates"] = self.feature_gates()
        return "\n".join(f"{key}: {json.dumps(it)}" for key, it in config.items())

    def flag(self, key: str) -> str | None:
        name = self.fields[key][4] if key in self.fields else "-"
        value = self.value(key)
        if name == "-" or key in ("reservedMemory", "staticPodURLHeader"):
            return None

        if key == "registerWithTaints":
            value = "{key}={value}:{effect}".format(**value[0])
        elif isinstance(value, dict):
            joint = "<" if key == "evictionHard" else "="
            value = ",".join(joint.join(entry) for entry in value.items())
        elif isinstance(value, list):
            value = ",".join(value)
        return f"--{name}={value}"

    def flags(self, keys: list[str]) -> list[str]:
        flags = [flag for key in keys if (flag := self.flag(key))]
        if self.chance(0.2):
            flags.append(self.random.choice(OTHER_FLAGS))
        if self.chance(0.1):
            flags.append("--node-labels=" + "=".join(self.label()))
        if self.chance(0.12):
            pairs = [f"{name}={on}" for name, on in self.feature_gates().items()]
            flags.append("--feature-gates=" + ",".join(pairs))
        return flags

    def row(self, name: str) -> Row:
        # A few related keys, so that they meet each other, and that layers override.
        first = self.random.choice(self.keys)
        stem = re.split(r"(?<=[a-z])(?=[A-Z.])", first)[0]
        keys = [key for key in self.keys if key.startswith(stem)]
        keys += self.random.sample(self.keys, 2)

        def some(most: int) -> list[str]:
            return self.random.choices(keys, k=self.random.randint(0, most))

        row = Row(name, has_file=self.chance(0.9), files=dict(KERNEL_DEFAULTS))
        if row.has_file:
            row.config = self.file([first, *some(2)])

        flags = self.flags(some(2))
        if self.chance(0.2):
            row.files[f"{DROP_INS}/10-a.conf"] = HEADER + self.file(some(2))
            flags.append(f"--config-dir={DROP_INS}")
        row.flags = " ".join(f'"{flag}"' for flag in flags)
        return row
