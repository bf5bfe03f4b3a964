"""`group show` and `group resize` against real Keystone, Magnum, Heat and Nova."""

import pytest
from node_lab import wait_for

pytestmark = pytest.mark.lab


def summary(result):
    """The exit code, the outcome and the granted size of a resize."""
    code, document = result
    return code, document["outcome"], document["granted"]


def check_other_credentials_read_the_same(project, group, four):
    trust = group.directory / "cloud.conf"
    trust.write_text(project.lab("cloud-conf", "demo"))
    clouds = group.directory / "clouds.yaml"
    project.write_application_credential(clouds)

    env = {"OS_CLIENT_CONFIG_FILE": str(clouds)}
    for flags in (["--cloud-config", trust], ["--os-cloud", "app"]):
        code, shown = group("show", "demo", *flags, env=env)
        assert (code, shown["node_count"], shown["headroom"]) == (0, 4, 0)
        assert {
            member["name"]: member["server_id"] for member in shown["members"]
        } == four


def test_the_quota_incident_costs_no_server(project, group):
    project.lab("quota", 10, 5, 20480)
    project.lab("cluster", "demo", 4)
    before = project.cluster("demo")
    four = project.workers()

    refused = group("resize", "demo", "--to", 7)
    assert summary(refused) == (2, "refused", 4)
    assert refused[1]["limited_by"] == ["cores", "instances", "ram"]
    assert all(name in refused[1]["message"] for name in ("cores", "instances", "ram"))

    # This takes long enough for a request that had been sent to show.
    check_other_credentials_read_the_same(project, group, four)
    assert project.cluster("demo") == before

    project.lab("quota", 14, 7, 27980)
    assert summary(group("resize", "demo", "--to", 7, "--partial")) == (0, "resized", 6)
    six = project.workers()
    assert len(six) == 6
    assert four.items() <= six.items()

    five = dict(six)
    victim = five.pop(min(four))
    assert summary(group("resize", "demo", "--remove", victim)) == (0, "resized", 5)

    again = group("resize", "demo", "--remove", victim)
    assert summary(again) == (0, "unchanged", 5)
    assert again[1]["not_members"] == [victim]
    assert project.workers() == five

    cluster = project.cluster("demo")
    assert cluster["status"] == "UPDATE_COMPLETE"
    assert (cluster["node_count"], cluster["master_count"]) == (5, 1)


def answer_joins(project):
    """Completes the deployments that are waiting, as the members' agents would."""
    listed = project.call("GET", "orchestration", "/software_deployments")
    for deployment in listed["software_deployments"]:
        if (deployment["action"], deployment["status"]) == ("CREATE", "IN_PROGRESS"):
            path = f"/software_deployments/{deployment['id']}"
            project.call("PUT", "orchestration", path, {"status": "COMPLETE"})


def test_a_member_whose_agent_is_gone_does_not_hold_the_stack(project, group):
    def have_joined():
        answer_joins(project)
        return project.cluster("demo")["status"] == "CREATE_COMPLETE"

    project.lab("cluster", "demo", 2, "lab_deployments=true")
    wait_for("the members to join", have_joined)

    config = group.directory / "plimsoll.toml"
    config.write_text("[group]\nleave_seconds = 5\n")
    removal = group("resize", "demo", "--remove", 0, "--config", config, "--wait", 300)
    assert summary(removal) == (0, "resized", 1)
    assert [name[-2:] for name in project.workers()] == ["-1"]
