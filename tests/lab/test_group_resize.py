"""`group show` and `group resize` against real Keystone, Magnum, Heat and Nova."""

import json

import pytest
from node_lab import wait_for

pytest_plugins = ["openstack_lab"]
pytestmark = pytest.mark.lab


def gist(result):
    code, document = result
    return code, document["outcome"], document["granted"]


def test_the_quota_incident_costs_no_server(project, group):
    project.script("quota", 10, 5, 20480)
    project.script("cluster", "demo", 4)
    before, four = project.cluster("demo"), project.workers()

    refused = group("resize", "demo", "--to", 7)
    assert gist(refused) == (2, "refused", 4)
    assert refused[1]["limited_by"] == ["cores", "instances", "ram"]
    assert all(name in refused[1]["message"] for name in ("cores", "instances", "ram"))

    # Two other credentials read the same. Meanwhile, a request that had been sent would have shown.
    trust = group.directory / "cloud.conf"
    trust.write_text(project.script("cloud-conf", "demo"))
    path, body = f"/users/{project.user_id}/application_credentials", {"name": project.name}
    made = project.call("POST", "identity", path, {"application_credential": body})["application_credential"]
    auth = {"application_credential_id": made["id"], "application_credential_secret": made["secret"]}
    clouds = group.directory / "clouds.yaml"
    clouds.write_text(json.dumps({"clouds": {"app": {"auth": auth | {"auth_url": project.env["OS_AUTH_URL"]}}}}))
    for flags in (["--cloud-config", trust], ["--os-cloud", "app"]):
        code, shown = group("show", "demo", *flags, env={"OS_CLIENT_CONFIG_FILE": str(clouds)})
        assert (code, shown["node_count"], shown["headroom"]) == (0, 4, 0)
        assert {member["name"]: member["server_id"] for member in shown["members"]} == four
    assert project.cluster("demo") == before

    project.script("quota", 14, 7, 27980)
    assert gist(group("resize", "demo", "--to", 7, "--partial")) == (0, "resized", 6)
    six = project.workers()
    assert len(six) == 6 and four.items() <= six.items()

    victim = six.pop(min(four))
    assert gist(group("resize", "demo", "--remove", victim)) == (0, "resized", 5)
    again = group("resize", "demo", "--remove", victim)
    assert (gist(again), again[1]["not_members"]) == ((0, "unchanged", 5), [victim])
    assert project.workers() == six
    assert [project.cluster("demo")[key] for key in ("status", "node_count", "master_count")] == [
        "UPDATE_COMPLETE",
        5,
        1,
    ]


def test_a_member_whose_agent_is_gone_does_not_hold_the_stack(project, group):
    project.script("cluster", "demo", 2, "lab_deployments=true")

    def join():
        for deployment in project.call("GET", "orchestration", "/software_deployments")["software_deployments"]:
            if (deployment["action"], deployment["status"]) == ("CREATE", "IN_PROGRESS"):
                project.call(
                    "PUT", "orchestration", f"/software_deployments/{deployment['id']}", {"status": "COMPLETE"}
                )
        return project.cluster("demo")["status"] == "CREATE_COMPLETE"

    wait_for("the members to join", join)
    config = group.directory / "plimsoll.toml"
    config.write_text("[group]\nleave_seconds = 5\n")
    assert gist(group("resize", "demo", "--remove", 0, "--config", config, "--wait", 300)) == (0, "resized", 1)
    assert [name[-2:] for name in project.workers()] == ["-1"]
