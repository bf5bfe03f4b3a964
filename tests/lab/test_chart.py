"""The Helm chart: what it renders, and whether its pods could work with only that."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from autoscaler_lab import AUTOSCALER_FLAGS, SimulatedCluster
from chart_lab import (
    AUTOSCALER,
    CHART,
    CONTROLLER,
    NAMESPACE,
    REQUIRED,
    SECRETS,
    LocalPod,
    autoscaler_s_channel,
    helm,
    install,
    pod_template,
    secret,
)
from fake_openstack import CLUSTER_UUID, running_fake_openstack
from node_lab import REPOSITORY, execute, wait_for
from provider_client import ProviderClient, register_workers

GROUP = {
    "refresh_seconds": 5,
    "spare": {"ram": 2_000_000},
    "nodegroups": {
        "default-worker": {
            "labels": {"example.org/tier": 'a "b" <c>'},
            "taints": [{"key": "batch", "effect": "NoSchedule"}],
        }
    },
}


def rendered(changes, *flags):
    """The objects, by kind and name."""
    done = helm("template", "plimsoll", CHART, *flags, values=REQUIRED | changes)
    objects = filter(None, yaml.safe_load_all(done.stdout))
    return {(it["kind"], it["metadata"]["name"]): it for it in objects}


def pod_spec(objects, deployment):
    return objects["Deployment", deployment]["spec"]["template"]["spec"]


def alert_rules():
    objects = rendered({"alerts": {"enabled": True}})
    return objects["PrometheusRule", "plimsoll"]["spec"]


def metrics_in_alerts(prefix):
    names = set(re.findall(rf"{prefix}\w+", json.dumps(alert_rules())))
    assert names
    return names


def values_for(cloud):
    auth = {key.removeprefix("OS_").lower(): value for key, value in cloud.env.items()}
    clouds = json.dumps({"clouds": {"ours": {"auth": auth}, "other": {}}})
    return REQUIRED | {
        "cluster": CLUSTER_UUID,
        "cloud": {"cloudsYaml": clouds, "name": "ours"},
        "group": GROUP,
    }


@pytest.mark.kube
def test_it_passes_lint_and_has_the_version_of_the_program():
    helm("lint", "--strict", CHART, values=REQUIRED | {"alerts": {"enabled": True}})

    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    cargo = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())
    version = cargo["workspace"]["package"]["version"]
    assert (chart["version"], chart["appVersion"]) == (version, version)


@pytest.mark.kube
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, ["cluster=", "cloud.cloudsYaml=", "autoscaler.image.repository="]),
        (REQUIRED | {"cloud": {"cloudsYaml": "clouds.yaml"}}, ["not its path"]),
        (REQUIRED | {"cloud": {"cloudConf": "cloud.conf"}}, ["not its path"]),
        (REQUIRED | {"cloud": {"cloudsYaml": "clouds: {a: {}, b: {}}"}}, ["of: a, b"]),
        (
            REQUIRED | {"cloud": {"cloudConf": "[Global]", "existingSecret": "s"}},
            ["only one of"],
        ),
        (REQUIRED | {"groups": {}}, ["groups"]),
        (REQUIRED | {"tls": {"source": "certmanager"}}, ["cert-manager"]),
    ],
)
def test_what_is_missing_or_wrong_is_named(values, expected):
    done = helm("template", "plimsoll", CHART, values=values, check=False)

    assert done.returncode != 0
    assert all(words in done.stderr for words in expected), done.stderr


@pytest.mark.kube
@pytest.mark.parametrize(
    ("kubernetes", "given", "expected"),
    [
        ("1.33.1", "", "v1.33.6"),
        ("1.99.3-vendor.1", "", "v1.99.0"),
        ("1.33.1", "v1.32.0", "v1.32.0"),
        ("1.31.2", "", "v1.31.5"),
    ],
)
def test_the_autoscaler_matches_the_cluster(kubernetes, given, expected):
    image = {"repository": "localhost/it", "tag": given}

    objects = rendered({"autoscaler": {"image": image}}, "--kube-version", kubernetes)

    (container,) = pod_spec(objects, AUTOSCALER)["containers"]
    assert container["image"] == f"localhost/it:{expected}"
    has_flag = "--force-delete-unregistered-nodes=true" in container["args"]
    assert has_flag == (expected >= "v1.32")


@pytest.mark.kube
def test_alerts_come_where_their_kind_exists_unless_turned_off():
    rule = ("PrometheusRule", "plimsoll")
    has_kind = ("--api-versions", "monitoring.coreos.com/v1/PrometheusRule")

    assert rule not in rendered({})
    assert rule in rendered({}, *has_kind)
    assert rule not in rendered({"alerts": {"enabled": False}}, *has_kind)


@pytest.mark.kube
def test_cert_manager_is_asked_for_the_secrets_that_the_pods_mount():
    objects = rendered({"tls": {"source": "cert-manager"}})

    assert not [name for kind, name in objects if kind == "Secret"]
    for name in (CONTROLLER, AUTOSCALER):
        made = objects["Certificate", name]["spec"]
        volume = {"name": "tls", "secret": {"secretName": made["secretName"]}}
        assert volume in pod_spec(objects, name)["volumes"]
        assert ("Issuer", made["issuerRef"]["name"]) in objects


@pytest.mark.kube
def test_every_argument_of_the_controller_is_one_that_it_takes(plimsoll):
    values = {
        "cloud": {"cloudConf": "[Global]"},
    }

    (container,) = pod_spec(rendered(values), CONTROLLER)["containers"]

    execute(plimsoll, *container["args"], "--help")


def assert_pods_are_restricted(kube):
    """Admission tries each under the strictest Pod Security Standard."""
    label = "pod-security.kubernetes.io/enforce=restricted"
    kube.kubectl("label", "namespace", NAMESPACE, label)

    for name in (CONTROLLER, AUTOSCALER):
        pod = {"metadata": {"name": name}, "spec": pod_template(kube, name)["spec"]}
        kube.request("POST", f"/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All", pod)


def may(kube, account, verb, resource, **attributes):
    attributes |= {"verb": verb, "resource": resource, "namespace": NAMESPACE}
    user = f"system:serviceaccount:{NAMESPACE}:{account}"
    review = {"spec": {"user": user, "resourceAttributes": attributes}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return kube.request("POST", path, review)["status"]["allowed"]


@pytest.mark.kube
def test_an_installed_and_upgraded_release_serves_the_autoscaler(
    plimsoll, kube, tmp_path
):
    with running_fake_openstack(workers=2) as cloud:
        register_workers(kube, cloud.workers())
        values = values_for(cloud)
        first = values | {"group": {}}
        helm(
            "install", "plimsoll", CHART, "--create-namespace", values=first, kube=kube
        )
        assert_pods_are_restricted(kube)

        # Its files are from before the upgrade, and the controller's from after.
        autoscaler = LocalPod(kube, AUTOSCALER, tmp_path / "autoscaler")
        before = {name: pod_template(kube, name) for name in (CONTROLLER, AUTOSCALER)}
        helm("upgrade", "plimsoll", CHART, values=values, kube=kube)
        assert pod_template(kube, AUTOSCALER) == before[AUTOSCALER]
        assert pod_template(kube, CONTROLLER) != before[CONTROLLER]

        controller = LocalPod(kube, CONTROLLER, tmp_path / "controller")
        config = (controller.root / "etc/plimsoll/plimsoll.toml").read_text()
        assert tomllib.loads(config) == {"group": GROUP}

        with (
            controller.running(plimsoll) as process,
            autoscaler_s_channel(kube, autoscaler, controller.ports["grpc"]) as channel,
        ):
            wait_for("readiness", lambda: controller.passes("readinessProbe"), 120, 0.5)
            assert controller.passes("livenessProbe")

            ProviderClient(process, "", channel).wait().increase(1)
            wait_for("the resize", lambda: len(cloud.workers()) == 3, interval=0.5)
            events = f"/api/v1/namespaces/{NAMESPACE}/events"
            ours = f"{events}?fieldSelector=source=plimsoll"
            wait_for("an Event", lambda: kube.request("GET", ours)["items"], 120, 0.5)

            page = controller.get("metrics", "/metrics")
            # This cloud has no limit, and so no headroom to show.
            expected = metrics_in_alerts("plimsoll_group_") - {
                "plimsoll_group_headroom"
            }
            assert expected <= set(re.findall(r"^\w+", page, re.MULTILINE))

    assert not controller.was_forbidden()
    assert may(kube, CONTROLLER, "get", "configmaps", name=f"plimsoll-{CLUSTER_UUID}")
    for account in (CONTROLLER, AUTOSCALER):
        assert not may(kube, account, "get", "secrets")
        assert not may(kube, account, "delete", "nodes")
        assert not may(kube, account, "update", "configmaps", name=CONTROLLER)

    # Deleting either Secret renews both, and restarts the autoscaler.
    old_ca = secret(kube, f"{CONTROLLER}-tls")["ca.crt"]
    kube.request("DELETE", f"{SECRETS}/{AUTOSCALER}-tls")
    install(kube, values)
    (new_ca,) = {secret(kube, f"{name}-tls")["ca.crt"] for name in before}
    assert new_ca != old_ca
    assert pod_template(kube, AUTOSCALER) != before[AUTOSCALER]


@pytest.mark.autoscaler
def test_the_autoscaler_grows_and_shrinks_a_group_with_only_the_chart_s_rights(
    plimsoll, kube, tmp_path
):
    program = Path(os.environ.get("AUTOSCALER", "")).resolve()
    assert program.is_file(), "set AUTOSCALER to a cluster-autoscaler binary"
    charts_own = ("cloud-provider", "address", "leader-elect")
    flags = {key: it for key, it in AUTOSCALER_FLAGS.items() if key not in charts_own}

    with running_fake_openstack(workers=1) as cloud:
        values = values_for(cloud) | {"group": {}}
        install(
            kube, values | {"autoscaler": REQUIRED["autoscaler"] | {"flags": flags}}
        )
        controller = LocalPod(kube, CONTROLLER, tmp_path / "controller")
        autoscaler = LocalPod(kube, AUTOSCALER, tmp_path / "autoscaler")

        # Nothing here resolves a Service's name.
        config = autoscaler.root / "etc/plimsoll/provider.yaml"
        address = {"address": f"localhost:{controller.ports['grpc']}"}
        config.write_text(json.dumps(yaml.safe_load(config.read_text()) | address))

        cluster = SimulatedCluster(cloud, kube)
        for name in "ab":
            cluster.add_pod(name)
        cluster.until("the first pod", cluster.placed)

        with controller.running(plimsoll), autoscaler.running(program):
            cluster.until("a second node", lambda: len(cluster.placed()) == 2)
            assert autoscaler.passes("livenessProbe")
            page = autoscaler.get("metrics", "/metrics")
            assert all(
                name in page for name in metrics_in_alerts("cluster_autoscaler_")
            )

            # The node of `a` then holds only a small pod, which has to be evicted.
            node = cluster.placed()["a"]
            add_small_pod(kube, node)
            cluster.delete_pod("a")
            cluster.until("it to go", lambda: node not in cloud.workers())

    assert [resize["node_count"] for resize in cloud.resizes] == [2, 1]
    assert "small" not in cluster.placed()
    for pod in (controller, autoscaler):
        assert not pod.was_forbidden()


def add_small_pod(kube, node):
    safe = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    spec = {
        "nodeName": node,
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "a", "image": "a"}],
    }
    pod = {"metadata": {"name": "small", "annotations": safe}, "spec": spec}
    kube.request("POST", "/api/v1/namespaces/default/pods", pod)


# Two hours of each series, a minute apart, in a healthy cluster.
HEALTHY = {
    "plimsoll_group_read_age_seconds{%s}": "5x120",
    'plimsoll_group_passes_total{%s,result="ok"}': "0+6x120",
    'plimsoll_group_passes_total{%s,result="error"}': "0+1x120",
    'plimsoll_group_members{%s,state="failed"}': "0x120",
    "plimsoll_group_headroom{%s}": "3x120",
    'cluster_autoscaler_last_activity{%s,activity="autoscaling"}': "0+60x120",
}
FAULTS = {
    "PlimsollControllerNotReady": ("plimsoll_group_read_age_seconds{%s}", "5x10"),
    "PlimsollCloudUnread": ("plimsoll_group_read_age_seconds{%s}", "0+60x120"),
    "PlimsollPassesFailing": ('plimsoll_group_passes_total{%s,result="ok"}', "9x120"),
    "PlimsollMembersFailed": ('plimsoll_group_members{%s,state="failed"}', "1x120"),
    "PlimsollNoHeadroom": ("plimsoll_group_headroom{%s}", "0x120"),
    "PlimsollAutoscalerStalled": (
        'cluster_autoscaler_last_activity{%s,activity="autoscaling"}',
        "0x120",
    ),
}


def promtool_case(series, firing):
    """Expects exactly these alerts to fire at the end."""
    inputs = [
        {"series": name % f'namespace="{NAMESPACE}"', "values": values}
        for name, values in series.items()
    ]
    query = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "119m",
        "exp_samples": [
            {"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing
        ],
    }
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [query]}


@pytest.mark.lab
def test_each_alert_fires_on_its_own_fault_alone(tmp_path):
    # Unpacked, because installing the package would start a server.
    subprocess.run(["apt-get", "download", "prometheus"], cwd=tmp_path, check=True)
    execute("dpkg-deb", "--extract", next(tmp_path.glob("*.deb")), tmp_path)

    rules = alert_rules()
    assert {rule["alert"] for rule in rules["groups"][0]["rules"]} == set(FAULTS)
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))

    cases = [promtool_case(HEALTHY, [])]
    for alert, (series, values) in FAULTS.items():
        cases.append(promtool_case(HEALTHY | {series: values}, [alert]))
    suite = {"rule_files": ["rules.yaml"], "tests": cases}
    (tmp_path / "suite.yaml").write_text(json.dumps(suite))

    promtool = tmp_path / "usr/bin/promtool"
    execute(promtool, "check", "rules", tmp_path / "rules.yaml")
    execute(promtool, "test", "rules", tmp_path / "suite.yaml")
