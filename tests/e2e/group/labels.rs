//! What Magnum's labels and fields mean under each driver, for quota, bounds and the template node.

use plimsoll_proto::externalgrpc::Empty;
use serde_json::{Value, json};

use super::Site;
use super::caller::{Autoscaler, workers};
use super::show::room;
use crate::fakes::openstack::RUNNING;

const CLUSTER_API: Option<&str> = Some("kube-7kjbp");
const CAPI_HELM: Option<&str> = Some("demo-abcdefghijkl");

/// Two workers under this driver. Magnum adds these fields to the cluster and to its group.
fn site_with(release: Option<&'static str>, cluster: Value, group: Value) -> Site {
    let site = Site::new(&[RUNNING; 2], 9);
    let mut world = site.cloud.world();
    world.release = release;

    world.front = Some(Box::new(move |request, cloud| {
        let fields = match &*request.path {
            "/magnum/v1/clusters/c1" => &cluster,
            "/magnum/v1/clusters/c1/nodegroups/default-worker" => &group,
            _ => return cloud(request),
        };
        let fields = fields.as_object().unwrap().clone();
        cloud(request).edited(|body| body.as_object_mut().unwrap().extend(fields))
    }));
    drop(world);
    site
}

/// What one node costs of each of Cinder's and Neutron's limits.
fn costs(site: &Site) -> Value {
    let plenty = json!({"limit": 1000, "in_use": 0});
    let volumes = json!({"volumes": plenty, "gigabytes": plenty, "gigabytes_ssd": plenty});
    site.cloud.world().canned = vec![
        ("/cinder", 200, json!({"quota_set": volumes})),
        ("/neutron", 200, json!({"quota": {"port": plenty}})),
    ];

    let mut costs = json!({});
    for limit in site.show()["limits"].as_array().unwrap() {
        if limit["limit"] == 1000 {
            costs[limit["name"].as_str().unwrap()] = limit["cost"].clone();
        }
    }
    costs
}

#[test]
fn each_driver_is_charged_for_the_volumes_and_ports_that_it_makes() {
    let cluster = json!({
        "docker_volume_size": 50,
        "labels": {"extra_network_names": "storage fast", "docker_volume_type": "ssd"},
        "labels_skipped": {"boot_volume_size": "100"},
    });
    let group = json!({"docker_volume_size": 7, "labels": {"boot_volume_size": "20"}});

    for (driver, expected) in [
        (
            None,
            json!({"volumes": 2, "gigabytes": 27, "gigabytes_ssd": 7, "port": 1}),
        ),
        (
            CLUSTER_API,
            json!({"volumes": 2, "gigabytes": 70, "gigabytes_ssd": 50, "port": 1}),
        ),
        (
            CAPI_HELM,
            json!({"volumes": 1, "gigabytes": 100, "port": 3}),
        ),
    ] {
        let site = site_with(driver, cluster.clone(), group.clone());
        assert_eq!(costs(&site), expected, "{driver:?}");
    }
}

#[test]
fn the_cluster_s_docker_volume_stops_growth_under_cluster_api() {
    let site = site_with(CLUSTER_API, json!({"docker_volume_size": 50}), json!({}));
    let volumes = json!({"quota_set": {"volumes": {"limit": 10, "in_use": 10}}});
    site.cloud.world().canned = vec![("/cinder", 200, volumes)];

    assert_eq!(room(&site), json!([0, ["volumes"]]));
    assert_eq!(site.resize("--to 5").0, "2 refused QuotaExceeded 2/5");
}

#[test]
fn only_capi_helm_takes_the_autoscaler_from_the_template() {
    let labels = json!({"auto_scaling_enabled": "true"});
    let reason = |site: &Site| site.resize("--to 5 --dry-run").1["reason"].clone();

    let skipped = json!({"labels_skipped": labels});
    let site = site_with(CLUSTER_API, skipped.clone(), json!({}));
    assert_eq!(reason(&site), "DryRun");
    let site = site_with(CAPI_HELM, skipped, json!({}));
    assert_eq!(reason(&site), "AutoscaledByMagnum");

    let site = site_with(CAPI_HELM, json!({"cluster_template_id": "t1"}), json!({}));
    site.cloud.world().canned = vec![("/clustertemplates/t1", 200, json!({"labels": labels}))];
    assert_eq!(reason(&site), "AutoscaledByMagnum");

    site.cloud.world().labels = json!({"auto_scaling_enabled": "false"});
    assert_eq!(reason(&site), "DryRun");
}

#[tokio::test]
async fn a_maximum_that_a_label_hides_is_neither_shown_nor_set() {
    let labels = json!({"auto_scaling_enabled": "true", "max_node_count": "9"});
    let site = site_with(CAPI_HELM, json!({"labels": labels}), json!({}));
    site.cloud.world().groups[0].max = Some(4);
    site.configure("[group.nodegroups.default-worker]\nmanage_max = 6");
    assert_eq!(site.show()["max"], 9);

    let mut autoscaler = Autoscaler::start(&site).await;
    autoscaler
        .until(async |it| it.serving.has_said("MaximumIgnored"))
        .await;
    autoscaler.pass().await;
    assert_eq!(site.count_requests(|it| it.method == "PATCH"), 0);
}

#[test]
fn bare_metal_under_a_health_check_earns_a_warning() {
    let off = json!({"auto_healing_enabled": "false"});
    for (driver, labels, expected) in [
        (CLUSTER_API, json!({}), Some("after 10 minutes")),
        (CAPI_HELM, json!({}), Some("after 30 minutes")),
        (CLUSTER_API, off, None),
        (None, json!({}), None),
    ] {
        let site = site_with(driver, json!({"labels": labels}), json!({}));
        assert_eq!(site.show()["warnings"], json!([]));

        site.cloud.world().flavor["extra_specs"] = json!({"resources:CUSTOM_GOLD": "1"});
        let warnings = site.show()["warnings"].to_string();
        assert!(warnings.contains(expected.unwrap_or("[]")), "{warnings}");
    }
}

#[tokio::test]
async fn the_template_has_the_zone_magnum_s_labels_and_taints_and_the_gpus() {
    let group = json!({
        "labels": {"availability_zone": "east"},
        "node_labels": {"tier": "gpu"},
        "node_taints": [{"key": "gpu", "value": null, "effect": "NoSchedule"}],
    });
    let site = site_with(CLUSTER_API, json!({}), group);
    site.configure("[group.nodegroups.default-worker]\nresources = { 'nvidia.com/gpu' = 4 }");
    let mut autoscaler = Autoscaler::start(&site).await;

    let answer = autoscaler
        .client
        .node_group_template_node_info(workers())
        .await;
    let node = answer.unwrap().into_inner().node_bytes.unwrap();
    let labels = node.metadata.unwrap().labels;
    assert_eq!(labels["topology.kubernetes.io/zone"], "east");
    assert_eq!(labels["tier"], "gpu");
    assert_eq!(node.spec.unwrap().taints[0].key, "gpu");

    let status = node.status.unwrap();
    assert_eq!(status.capacity["nvidia.com/gpu"].text, "4");
    assert_eq!(status.allocatable["nvidia.com/gpu"].text, "4");
}

#[tokio::test]
async fn the_gpu_label_is_magnum_s_unless_another_is_set() {
    for (setting, expected) in [
        ("", "magnum.openstack.org/gpu"),
        (
            "gpu_label = 'nvidia.com/gpu.present'",
            "nvidia.com/gpu.present",
        ),
    ] {
        let site = Site::new(&[RUNNING], 1);
        site.configure(&format!("[group]\n{setting}"));

        let mut autoscaler = Autoscaler::start(&site).await;
        let answer = autoscaler.client.gpu_label(Empty {}).await.unwrap();
        assert_eq!(answer.into_inner().label, expected);
    }
}
