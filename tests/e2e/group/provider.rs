//! The `externalgrpc` server itself: whom it lets in, its limits, and the calls that resize nothing.

use std::net::TcpStream;

use plimsoll_proto::externalgrpc::{self as wire, Empty, GroupQuery};
use tonic::Code;

use super::Site;
use super::autoscaler::{Autoscaler, WORKERS};
use crate::fakes::autoscaler::{Authority, FLAGS, Identity, Serving};
use crate::fakes::openstack::{Group, RUNNING};
use crate::support::assert_contains;

/// A duration as older autoscalers send it.
fn old_duration(seconds: i64) -> Option<wire::OldDuration> {
    let nanoseconds = seconds * 1_000_000_000;
    Some(wire::OldDuration { nanoseconds })
}

fn duration(seconds: i64) -> Option<wire::Duration> {
    Some(wire::Duration { seconds, nanos: 0 })
}

#[tokio::test]
async fn options_are_answered_only_to_override_one_and_then_in_full() {
    let site = Site::new(&[RUNNING], 0);
    site.cloud.world().groups.push(Group::new("metal", &[]));
    site.configure("[group.nodegroups.metal]\nprovision_minutes = 45");
    let mut autoscaler = Autoscaler::start(&site).await;
    let client = &mut autoscaler.client;

    let defaults = wire::Options {
        scale_down_utilization_threshold: 0.5,
        ignore_daemon_sets_utilization: true,
        old_scale_down_unneeded: old_duration(60),
        scale_down_unready: duration(120),
        max_node_provision: duration(900),
        ..Default::default()
    };
    let [workers, metal] = [WORKERS, "metal"].map(|id| wire::OptionsQuery {
        id: id.into(),
        defaults: Some(defaults),
    });

    let refusal = client.node_group_get_options(workers).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unimplemented);

    let reply = client.node_group_get_options(metal).await.unwrap();
    let expected = wire::Options {
        scale_down_unneeded: duration(60),
        old_scale_down_unready: old_duration(120),
        old_max_node_provision: old_duration(2700),
        max_node_provision: duration(2700),
        ..defaults
    };
    assert_eq!(reply.into_inner().options, Some(expected));
}

#[tokio::test]
async fn an_empty_group_has_a_template_from_its_flavor() {
    let site = Site::new(&[], 2);
    site.configure(
        "[group.nodegroups.default-worker]\n\
         labels = { tier = 'x' }\n\
         taints = [{ key = 'batch', effect = 'NoSchedule' }]",
    );
    let mut autoscaler = Autoscaler::start(&site).await;

    let query = GroupQuery { id: WORKERS.into() };
    let reply = autoscaler.client.node_group_template_node_info(query).await;
    let template = reply.unwrap().into_inner();
    assert_eq!(template.node_info, template.node_bytes);

    let node = template.node_bytes.unwrap();
    let labels = node.metadata.unwrap().labels;
    for (key, value) in [
        ("magnum.openstack.org/nodegroup", WORKERS),
        ("magnum.openstack.org/role", "worker"),
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", "amd64"),
        ("node.kubernetes.io/instance-type", "node"),
        ("tier", "x"),
    ] {
        assert_eq!(labels[key], value);
    }
    assert_eq!(node.spec.unwrap().taints[0].key, "batch");

    let status = node.status.unwrap();
    for (resource, capacity, allocatable) in [
        ("cpu", "2", "1880m"),
        ("memory", "3750Mi", "2562Mi"),
        ("pods", "110", "110"),
    ] {
        assert_eq!(status.capacity[resource].text, capacity);
        assert_eq!(status.allocatable[resource].text, allocatable);
    }
}

async fn is_served(serving: &Serving, trusted: &Authority, identity: Option<Identity>) -> bool {
    match serving.connect(trusted, identity).await {
        Ok(mut client) => client.cleanup(Empty {}).await.is_ok(),
        Err(_) => false,
    }
}

#[tokio::test]
async fn a_client_needs_a_live_certificate_of_the_current_ca() {
    let site = Site::new(&[RUNNING], 0);
    let old = Authority::new();
    let new = Authority::new();
    old.install(site.home.path());
    let serving = Serving::start(&mut site.command(&format!("serve demo {FLAGS}")));

    assert!(is_served(&serving, &old, Some(old.issue(4000))).await);
    for identity in [None, Some(old.issue(2001)), Some(new.issue(4000))] {
        assert!(!is_served(&serving, &old, identity).await);
    }

    new.install(site.home.path());
    assert!(is_served(&serving, &new, Some(new.issue(4000))).await);
    assert!(!is_served(&serving, &new, Some(old.issue(4000))).await);
}

#[tokio::test]
async fn past_its_limits_the_provider_refuses_at_once_and_goes_on_serving() {
    let site = Site::new(&[RUNNING], 0);
    let mut autoscaler = Autoscaler::start(&site).await;

    let too_large = GroupQuery {
        id: "x".repeat(5 << 20),
    };
    let reply = autoscaler.client.node_group_target_size(too_large).await;
    assert_contains(reply.unwrap_err().message(), "limit is: 4194304 bytes");

    let _idle: Vec<_> = (0..256)
        .map(|_| TcpStream::connect(&autoscaler.serving.address).unwrap())
        .collect();
    autoscaler
        .until(async |it| it.serving.has_said("the limit of 256 connections"))
        .await;

    assert_eq!(autoscaler.target_size().await, 1);
}
