heat_template_version: rocky
description: >
  plimsoll's join and leave handshakes for one server. The server needs
  user_data_format SOFTWARE_CONFIG, and software_config_transport POLL_SERVER_HEAT or POLL_TEMP_URL.

parameters:
  server:
    type: string
    description: The id of the server.
  signal_transport:
    type: string
    default: HEAT_SIGNAL
    # A change would replace the leave deployment, and the server would leave.
    immutable: true
    constraints:
      - allowed_values: [HEAT_SIGNAL, CFN_SIGNAL, TEMP_URL_SIGNAL]
  api_server:
    type: string
    default: ''
    description: The URL of the Kubernetes API server. Without it the node's own configuration decides.
  ca_cert:
    type: string
    default: ''
    description: The cluster's CA certificate, in PEM.
  bootstrap_token:
    type: string
    default: ''
    hidden: true
  cluster_dns:
    type: string
    default: ''
  node_name:
    type: string
    default: ''
  expected_cpus:
    type: string
    default: ''
  expected_memory:
    type: string
    default: ''
    description: A quantity, such as 256Gi.
  expected_disks:
    type: string
    default: ''
  expected_gpus:
    type: string
    default: ''
  on_shortfall:
    type: string
    default: ''
    description: Set it to `fail` to fail the stack when the machine has less than expected.
  bundle:
    type: string
    default: ''
    hidden: true
    description: A file from `plimsoll bundle`, in base64.
  bundle_signature:
    type: string
    default: ''
    description: The text of its .minisig file.

resources:
  join_config:
    type: OS::Heat::SoftwareConfig
    properties:
      group: plimsoll
      config: ''
      inputs:
        - name: api_server
        - name: ca_cert
        - name: bootstrap_token
        - name: cluster_dns
        - name: node_name
        - name: expected_cpus
        - name: expected_memory
        - name: expected_disks
        - name: expected_gpus
        - name: on_shortfall
        - name: bundle
        - name: bundle_signature
      outputs:
        - {name: capacity, type: Json}
        - {name: allocatable, type: Json}
        - {name: hardware, type: Json}
        - {name: generation}
        # Heat puts only this in the stack's status reason.
        - {name: failure, error_output: true}

  join:
    type: OS::Heat::SoftwareDeployment
    properties:
      config: {get_resource: join_config}
      server: {get_param: server}
      actions: [CREATE, UPDATE]
      signal_transport: {get_param: signal_transport}
      input_values:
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

  leave_config:
    type: OS::Heat::SoftwareConfig
    properties:
      group: plimsoll
      config: ''
      outputs:
        - {name: details}

  # Never add DELETE to `join` instead. Heat replaces a deployment that failed, and then waits for ever
  # for an answer to the old one's DELETE, which cannot be addressed.
  leave:
    type: OS::Heat::SoftwareDeployment
    properties:
      config: {get_resource: leave_config}
      server: {get_param: server}
      actions: [DELETE]
      signal_transport: {get_param: signal_transport}

outputs:
  capacity:
    description: What the machine has, as cpu_millis, memory_bytes, ephemeral_storage_bytes and pods.
    value: {get_attr: [join, capacity]}
  allocatable:
    description: What the kubelet offers of it.
    value: {get_attr: [join, allocatable]}
  hardware:
    description: The inventory, as `plimsoll capacity` gives it.
    value: {get_attr: [join, hardware]}
  generation:
    description: The desired state that the node reached.
    value: {get_attr: [join, generation]}
