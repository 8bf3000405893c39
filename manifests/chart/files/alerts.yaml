groups:
  - name: boathook
    rules:
      # Every other rule needs a replica that reports. With a ServiceMonitor, the chart narrows this to its own release.
      - alert: BoathookDown
        expr: absent(boathook_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Boathook is up, so nothing is synced
          description: "Each controller's status stays as it was. Look at Boathook's Pods, and at Prometheus' targets."
      - alert: BoathookControllerNotReady
        expr: min by (controller_type, controller_name, reason) (boathook_controller_ready{reason!="Paused"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.controller_type }} {{ $labels.controller_name }} is not ready: {{ $labels.reason }}"
          description: "`boathook status` names the cause."
      - alert: BoathookParentsFailing
        expr: sum by (controller_type, controller_name) (boathook_controller_failing_parents) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} parents of {{ $labels.controller_name }} fail to sync or to settle"
          description: "`boathook status` names one of them, and its cause."
      # Only controllers with readyCondition have this metric. The wait is long, since a rollout is not ready either.
      - alert: BoathookParentsNotReady
        expr: sum by (controller_type, controller_name) (boathook_controller_not_ready_parents) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} parents of {{ $labels.controller_name }} are not ready"
          description: "The Ready condition of each says why, and `boathook status KIND/NAME` shows its children."
      # Only controllers with deletionLimit or confirmDeletion have this metric.
      - alert: BoathookDeletionsHeld
        expr: sum by (controller_type, controller_name) (boathook_controller_held_deletions) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} deletions of {{ $labels.controller_name }} wait for approval"
          description: "`boathook approve {{ $labels.controller_name }} --dry-run` lists them. Mend the hook, or approve them."
      # Only controllers with hookRollout have this metric. A reverted version is still in the spec, and serves nobody.
      - alert: BoathookRolloutFailed
        expr: max by (controller_type, controller_name, phase) (boathook_controller_rollout_phase{phase=~"Failed|Reverted"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The rollout of new hooks for {{ $labels.controller_name }} has stopped: {{ $labels.phase }}"
          description: "`boathook rollout status {{ $labels.controller_name }}` names the cause. Mend the hooks, or restore the old ones."
      - alert: BoathookHookSlow
        expr: |
          histogram_quantile(0.99, sum by (controller_name, le) (
            rate(metacontroller_sync_request_duration_histogram_seconds_bucket[5m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The sync hook of {{ $labels.controller_name }} is close to the default timeout"
      - alert: BoathookNoLeader
        expr: max by (namespace, name) (leader_election_master_status{name="metacontroller"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica holds the Lease, so nothing is synced
