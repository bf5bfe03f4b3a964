# Example Prometheus rules for the agent's endpoint (`agent.metrics_listen`).
groups:
  - name: plimsoll-agent
    rules:
      - alert: PlimsollFailing
        expr: max by (instance) (plimsoll_agent_condition{type="Failing"}) == 1
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} is failing; `plimsoll status` there says why"
      - alert: PlimsollNotPassing
        # The routine pass comes every 30 minutes, unless `agent.pass_interval_seconds` is set.
        expr: time() - plimsoll_agent_last_pass_timestamp_seconds > 7200 unless plimsoll_agent_paused == 1
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} has finished no pass for two hours"
      - alert: PlimsollLeftPaused
        expr: plimsoll_agent_paused == 1
        for: 12h
        annotations:
          summary: "{{ $labels.instance }} has been paused for 12 hours, so drift is not repaired"
      - alert: PlimsollKeepsRepairing
        expr: changes(plimsoll_agent_changes_total[3h]) > 5
        annotations:
          summary: "something keeps undoing plimsoll's changes on {{ $labels.instance }}"
      - alert: PlimsollHardwareCannotWork
        expr: plimsoll_hardware_fault{effect="cannot_work"} == 1
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} has {{ $labels.kind }} on {{ $labels.part }}; drain or replace it"
      - alert: PlimsollHardwareLostRedundancy
        expr: plimsoll_hardware_fault{effect="lost_redundancy"} == 1
        for: 15m
        annotations:
          summary: "{{ $labels.instance }} has {{ $labels.kind }} on {{ $labels.part }}, and still works"
