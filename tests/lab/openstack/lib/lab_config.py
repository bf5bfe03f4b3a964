"""Writes the lab's configuration files from the LAB_* variables."""

import os
from collections.abc import Mapping
from pathlib import Path

import yaml

DIR = Path(os.environ["LAB_DIR"])
# Where the packages that hold the WSGI pipelines are unpacked.
SHARE = DIR / "debian/usr/share"
HOST = "127.0.0.1"
REGION = "RegionOne"
PROJECT = os.environ.get("LAB_PROJECT", "lab")
# Holds the id of Nova's endpoint while Nova takes its limits from Keystone.
UNIFIED = DIR / "unified-limits"
METAL_CLASS = "CUSTOM_GOLD"

Options = Mapping[str, object]
Sections = dict[str, Options]


def port(name: str) -> str:
    """`name` is one of PORTS in openstack-lab, in either case."""
    return os.environ[f"LAB_{name.upper()}_PORT"]


def url(name: str) -> str:
    """Of the service that has the port of this name."""
    return f"http://{HOST}:{port(name)}"


def password(name: str) -> str:
    """`name` is `admin`, `member` or `service`."""
    return os.environ[f"LAB_{name.upper()}_PASSWORD"]


AUTH_URL = url("keystone") + "/v3"


def login(user: str, project: str, kind: str) -> dict[str, str]:
    return dict(
        auth_url=AUTH_URL,
        username=user,
        password=password(kind),
        project_name=project,
        user_domain_name="Default",
        project_domain_name="Default",
    )


CLOUDS = {
    "lab": login("lab", "lab", "member"),
    "lab-admin": login("admin", "admin", "admin"),
}


def database(name: str) -> Options:
    return dict(
        connection=f"mysql+pymysql://root@localhost/{name}?unix_socket={DIR}/run/mariadb.sock"
    )


def client(user: str) -> Options:
    """How one service logs in to call another."""
    return dict(
        login(user, "service", "service"), auth_type="password", region_name=REGION
    )


def service(name: str, defaults: Options, **sections: Options) -> Sections:
    """What every service needs, with more options for DEFAULT and more sections."""
    return {
        "DEFAULT": dict(
            host="lab",
            use_stderr=True,
            state_path=DIR / "data",
            transport_url=f"rabbit://lab:{password('service')}@{HOST}:{port('amqp')}/",
            control_exchange=name,
            rpc_response_timeout=180,
            **defaults,
        ),
        "database": database(name),
        "oslo_concurrency": dict(lock_path=DIR / "run"),
        "oslo_messaging_rabbit": dict(heartbeat_timeout_threshold=0),
        "keystone_authtoken": dict(
            client(name),
            www_authenticate_uri=AUTH_URL,
            interface="public",
            service_token_roles_required=True,
        ),
        **sections,
    }


def keystone() -> Sections:
    return {
        "DEFAULT": dict(use_stderr=True),
        "database": database("keystone"),
        "identity": dict(password_hash_rounds=4),
        "cache": dict(
            enabled=True, backend="oslo_cache.dict"
        ),  # sound with one process
        "fernet_tokens": dict(key_repository=DIR / "data/token-keys"),
        "fernet_receipts": dict(key_repository=DIR / "data/token-keys"),
        "credential": dict(key_repository=DIR / "data/credential-keys"),
    }


def placement() -> Sections:
    return service("placement", {}, placement_database=database("placement"))


def glance() -> Sections:
    return service(
        "glance",
        dict(
            bind_host=HOST,
            bind_port=port("glance"),
            workers=0,
            enabled_backends="file:file",
        ),
        paste_deploy=dict(
            flavor="keystone", config_file=SHARE / "glance-common/glance-api-paste.ini"
        ),
        glance_store=dict(default_backend="file"),
        file=dict(filesystem_store_datadir=DIR / "data/images"),
        os_glance_staging_store=dict(filesystem_store_datadir=DIR / "data/staging"),
        os_glance_tasks_store=dict(filesystem_store_datadir=DIR / "data/tasks"),
    )


def neutron() -> Sections:
    return service(
        "neutron",
        dict(
            bind_host=HOST,
            bind_port=port("neutron"),
            api_workers=1,
            rpc_workers=0,
            rpc_state_report_workers=0,
            core_plugin="ml2",
            dhcp_agent_notification=False,
            notify_nova_on_port_status_changes=False,
            notify_nova_on_port_data_changes=False,
            api_paste_config=SHARE / "neutron-common/api-paste.ini",
        ),
        ml2=dict(
            type_drivers="local", tenant_network_types="local", mechanism_drivers="lab"
        ),
    )


def nova() -> Sections:
    sections = service(
        "nova",
        dict(
            my_ip=HOST,
            enabled_apis="osapi_compute",
            osapi_compute_listen=HOST,
            osapi_compute_listen_port=port("nova"),
            osapi_compute_workers=1,
            compute_driver="fake.FakeDriver",
            instances_path=DIR / "data",
            # The fake hypervisor forgets its guests when it restarts.
            sync_power_state_interval=-1,
            heal_instance_info_cache_interval=0,
            service_down_time=600,
        ),
        api_database=database("nova_api"),
        wsgi=dict(api_paste_config=SHARE / "nova-common/api-paste.ini"),
        conductor=dict(workers=1),
        scheduler=dict(workers=1),
        vnc=dict(enabled=False),
        notifications=dict(notification_format="unversioned"),
        placement=client("nova"),
        neutron=client("nova"),
        compute=dict(provider_config_location=DIR / "etc/providers"),
    )

    if UNIFIED.exists():
        unscoped = {
            key: value
            for key, value in client("nova").items()
            if not key.startswith("project_")
        }
        sections["oslo_limit"] = dict(
            unscoped, system_scope="all", endpoint_id=UNIFIED.read_text()
        )
        sections["quota"] = dict(driver="nova.quota.UnifiedLimitsDriver")
    return sections


def nova_compute() -> Sections:
    """As the rest of Nova, but it may reach no database."""
    return {
        name: options
        for name, options in nova().items()
        if not name.endswith("database")
    }


def nova_metal() -> Sections:
    """A second compute host, whose nodes are Ironic's machines."""
    sections = nova_compute()
    sections["DEFAULT"] = dict(
        sections["DEFAULT"],
        host="metal",
        compute_driver="ironic.IronicDriver",
        # How soon Placement learns that a machine is cleaning, or is free again.
        update_resources_interval=5,
        periodic_fuzzy_delay=0,
    )
    sections["ironic"] = dict(client("nova"), api_retry_interval=1, api_max_retries=300)
    del sections["compute"]
    return sections


def ironic() -> Sections:
    """The API and the conductor share a process, which polls no hardware."""
    interfaces = dict(
        bios="no-bios",
        boot="fake",
        console="no-console",
        deploy="lab",
        inspect="no-inspect",
        management="fake",
        network="noop",
        power="fake",
        raid="no-raid",
        rescue="no-rescue",
        storage="noop",
        vendor="no-vendor",
    )
    enabled = {f"enabled_{kind}_interfaces": it for kind, it in interfaces.items()}
    return service(
        "ironic",
        dict(enabled, my_ip=HOST, rpc_transport="none", enabled_hardware_types="lab"),
        api=dict(host_ip=HOST, port=port("ironic")),
        conductor=dict(
            sync_power_state_interval=0,
            power_failure_recovery_interval=0,
            sync_local_state_interval=0,
            check_allocations_interval=0,
            cache_clean_up_interval=0,
            check_provision_state_interval=3600,
            check_rescue_state_interval=3600,
            heartbeat_interval=60,
            heartbeat_timeout=600,
        ),
        dhcp=dict(dhcp_provider="none"),
        glance=client("ironic"),
        nova=dict(send_power_notifications=False),
    )


def cinder() -> Sections:
    return service(
        "cinder",
        dict(
            my_ip=HOST,
            osapi_volume_listen=HOST,
            osapi_volume_listen_port=port("cinder"),
            osapi_volume_workers=1,
            api_paste_config=SHARE / "cinder-common/api-paste.ini",
            resource_query_filters_file=DIR / "debian/etc/cinder/resource_filters.json",
            enabled_backends="lab",
            report_interval=60,
            service_down_time=600,
        ),
        lab=dict(volume_driver="lab_cinder.Driver"),
    )


def heat() -> Sections:
    return service(
        "heat",
        dict(
            num_engine_workers=1,
            auth_encryption_key=os.environ["LAB_HEAT_KEY"],
            heat_metadata_server_url=url("cfn"),
            heat_waitcondition_server_url=url("cfn") + "/v1/waitcondition",
            stack_user_domain_name="heat",
            stack_domain_admin="heat_domain_admin",
            stack_domain_admin_password=password("service"),
            region_name_for_services=REGION,
            environment_dir=DIR / "etc/heat.d",
            template_dir=DIR / "etc/heat.d",
        ),
        heat_api=dict(bind_host=HOST, bind_port=port("heat"), workers=1),
        heat_api_cfn=dict(bind_host=HOST, bind_port=port("cfn"), workers=1),
        paste_deploy=dict(api_paste_config=DIR / "debian/etc/heat/api-paste.ini"),
        trustee=dict(
            auth_type="password",
            auth_url=AUTH_URL,
            username="heat",
            password=password("service"),
            user_domain_id="default",
        ),
        clients_keystone=dict(auth_uri=url("keystone")),
        ec2authtoken=dict(auth_uri=AUTH_URL),
    )


def magnum() -> Sections:
    return service(
        "magnum",
        {},
        api=dict(
            host=HOST,
            port=port("magnum"),
            workers=1,
            api_paste_config=SHARE / "magnum-common/api-paste.ini",
        ),
        conductor=dict(workers=1),
        certificates=dict(cert_manager_type="x509keypair"),
        cluster=dict(
            etcd_discovery_service_endpoint_format=url("discovery")
            + "/new?size=%(size)d",
            temp_cache_dir=DIR / "data/certificates",
        ),
        drivers=dict(disabled_drivers="k8s_fedora_coreos_v1"),
        kubernetes=dict(
            keystone_auth_default_policy=SHARE
            / "magnum-common/keystone_auth_default_policy.json"
        ),
        cinder=dict(default_docker_volume_type="__DEFAULT__"),
        cinder_client=dict(region_name=REGION),
        keystone_auth=client("magnum"),
        trust=dict(
            cluster_user_trust=True,
            trustee_domain_name="magnum",
            trustee_domain_admin_name="magnum_domain_admin",
            trustee_domain_admin_password=password("service"),
        ),
    )


SERVICES = {
    "keystone": keystone,
    "placement": placement,
    "glance": glance,
    "neutron": neutron,
    "nova": nova,
    "nova-compute": nova_compute,
    "nova-metal": nova_metal,
    "ironic": ironic,
    "cinder": cinder,
    "heat": heat,
    "magnum": magnum,
}


def write(path: str, text: str) -> None:
    (DIR / path).parent.mkdir(parents=True, exist_ok=True)
    (DIR / path).write_text(text)


def pairs(options: Options) -> str:
    return "".join(f"{key} = {value}\n" for key, value in options.items())


def ini(sections: Sections) -> str:
    return "\n".join(
        f"[{name}]\n{pairs(options)}" for name, options in sections.items()
    )


def write_metal_inventory() -> None:
    """Gives the fake hypervisor eight machines of the bare-metal class."""
    provider = {
        "identification": {"uuid": "$COMPUTE_NODE"},
        "inventories": {"additional": [{METAL_CLASS: {"total": 8}}]},
    }
    document = {"meta": {"schema_version": "1.0"}, "providers": [provider]}
    write("etc/providers/metal.yaml", yaml.safe_dump(document))


def write_rabbitmq() -> None:
    options = {
        "listeners.tcp.1": f"{HOST}:{port('amqp')}",
        "distribution.listener.interface": HOST,
        "default_user": "lab",
        "default_pass": password("service"),
    }
    write("etc/rabbitmq.conf", pairs(options))


def write_plugins() -> None:
    """Magnum, Neutron and Ironic find drivers only through a package's entry points."""
    entry_points: Sections = {
        "magnum.drivers": {"lab": "lab_magnum:Driver"},
        "neutron.ml2.mechanism_drivers": {"lab": "lab_neutron:BindAll"},
        "ironic.hardware.types": {"lab": "lab_ironic:Hardware"},
        "ironic.hardware.interfaces.deploy": {"lab": "lab_ironic:Deploy"},
    }
    write(
        "plugins/lab-1.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: lab\nVersion: 1\n",
    )
    write("plugins/lab-1.dist-info/entry_points.txt", ini(entry_points))


def write_discovery() -> None:
    """All that Magnum asks of an etcd discovery service, as two static files."""
    write("discovery/new", url("discovery") + "/cluster")
    write("discovery/cluster/_config/size", '{"node": {"value": "1"}}')


def write_clouds_yaml() -> None:
    clouds = {
        name: dict(auth=auth, region_name=REGION, identity_api_version=3)
        for name, auth in CLOUDS.items()
    }
    write("clouds.yaml", yaml.safe_dump({"clouds": clouds}))


def configure() -> None:
    """Writes every file afresh. A service that is running does not notice."""
    for name, sections in SERVICES.items():
        write(f"etc/{name}.conf", ini(sections()))
    (DIR / "etc/heat.d").mkdir(exist_ok=True)

    write_metal_inventory()
    write_rabbitmq()
    write_plugins()
    write_discovery()
    write_clouds_yaml()
