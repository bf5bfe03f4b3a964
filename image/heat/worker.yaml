heat_template_version: rocky
description: >
  One Kubernetes worker, from an image that runs plimsoll with `manage = true`.
  The stack is complete when the node has converged.

parameters:
  flavor: {type: string}
  image: {type: string}
  network: {type: string}
  api_server: {type: string, default: ''}
  ca_cert: {type: string, default: ''}
  bootstrap_token: {type: string, default: '', hidden: true}
  cluster_dns: {type: string, default: ''}
  node_name: {type: string, default: ''}
  expected_cpus: {type: string, default: ''}
  expected_memory: {type: string, default: ''}
  expected_disks: {type: string, default: ''}
  expected_gpus: {type: string, default: ''}
  on_shortfall: {type: string, default: ''}
  bundle: {type: string, default: '', hidden: true}
  bundle_signature: {type: string, default: ''}

resources:
  server:
    type: OS::Nova::Server
    properties:
      flavor: {get_param: flavor}
      image: {get_param: image}
      networks:
        - network: {get_param: network}
      config_drive: true
      user_data_format: SOFTWARE_CONFIG
      software_config_transport: POLL_SERVER_HEAT

  plimsoll:
    type: deployments.yaml
    properties:
      server: {get_resource: server}
      api_server: {get_param: api_server}
      ca_cert: {get_param: ca_cert}
      bootstrap_token: {get_param: bootstrap_token}
      cluster_dns: {get_param: cluster_dns}
      node_name: {get_param: node_name}
      expected_cpus: {get_param: expected_cpus}
      expected_memory: {get_param: expected_memory}
      expected_disks: {get_param: expected_disks}
      expected_gpus: {get_param: expected_gpus}
      on_shortfall: {get_param: on_shortfall}
      bundle: {get_param: bundle}
      bundle_signature: {get_param: bundle_signature}

outputs:
  server:
    value: {get_resource: server}
  capacity:
    value: {get_attr: [plimsoll, capacity]}
  allocatable:
    value: {get_attr: [plimsoll, allocatable]}
  hardware:
    value: {get_attr: [plimsoll, hardware]}
  generation:
    value: {get_attr: [plimsoll, generation]}
