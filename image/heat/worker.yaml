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

resources:
  server:
    type: OS::Nova::Server
    properties:
      flavor: {get_param: flavor}
      image: {get_param: image}
      networks:
        - network: {get_param: network}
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
