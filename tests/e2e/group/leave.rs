//! Heat holds the whole stack until a leaving member answers its deployment, which a dead one never
//! does.

use serde_json::json;

use super::Site;
use super::drain::api_server;
use crate::fakes::openstack::{Member, RUNNING, STOPPED};

/// Removes the first member while Heat waits for a deployment of this group. Says whether plimsoll
/// answered it.
fn answers_for_the_first_member(site: &Site, group: &str, flags: &str) -> bool {
    let deployment =
        json!({"id": "d1", "action": "DELETE", "status": "IN_PROGRESS", "config_id": "c"});
    let deployments = json!({"software_deployments": [deployment]});
    let config = json!({"software_config": {"group": group}});
    site.cloud.world().stalled = true;
    site.cloud.world().canned = vec![
        ("software_deployments", 200, deployments),
        ("software_configs", 200, config),
    ];

    let flags = format!("--remove 0 --wait 1{flags}");
    site.resize(&flags);
    site.cloud.world().groups[0]
        .members
        .get_mut(&0)
        .unwrap()
        .status = "DELETE_IN_PROGRESS";
    site.resize(&flags);

    site.count_requests(|it| it.method == "PUT" && it.path.ends_with("deployments/d1")) > 0
}

fn site_with(first: Member) -> Site {
    Site::new(&[first, RUNNING], 0)
}

#[test]
fn only_plimsoll_s_leave_deployment_of_a_dead_member_is_completed() {
    assert!(answers_for_the_first_member(
        &site_with(STOPPED),
        "plimsoll",
        ""
    ));
    assert!(!answers_for_the_first_member(
        &site_with(STOPPED),
        "script",
        ""
    ));
    assert!(!answers_for_the_first_member(
        &site_with(RUNNING),
        "plimsoll",
        ""
    ));
}

#[test]
fn a_member_whose_node_is_not_ready_is_answered_for_at_once() {
    let site = site_with(RUNNING);
    let _server = api_server(&site, 201, false);

    assert!(answers_for_the_first_member(
        &site,
        "plimsoll",
        " --kubeconfig kubeconfig"
    ));
}
