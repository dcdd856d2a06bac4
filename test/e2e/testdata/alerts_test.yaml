# Each alert is quiet at first, and then fires for one series and not for its harmless neighbors.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'gpuwright_gpu_healthy{hostname="a", gpu="0", UUID="u", state="Unhealthy", reason="GPUError"}', values: '0x2 stale'}
      - {series: 'gpuwright_gpu_healthy{hostname="a", gpu="0", UUID="u", state="Unhealthy", reason="GPUResetting"}', values: '_x3 0x9'}
      - {series: 'gpuwright_gpu_healthy{hostname="a", gpu="1", state="Withdrawn", reason="GPUWithdrawn"}', values: '0x9'}
      - {series: 'gpuwright_gpu_healthy{hostname="b", gpu="0", state="Unhealthy"}', values: '0x9'}
    alert_rule_test:
      - eval_time: 4m
        alertname: GPUFaulty
      - eval_time: 6m
        alertname: GPUFaulty
        exp_alerts:
          - exp_labels: {severity: warning, hostname: a, gpu: "0", UUID: u}
            exp_annotations:
              summary: "GPU 0 of a is out of service."
              description: Run `gpuwright doctor` for the cause and the fix.
  - interval: 1m
    input_series:
      - {series: 'gpuwright_node_ready{hostname="a", state="Failed", reason="DriverFailed"}', values: '0x20'}
      - {series: 'gpuwright_node_ready{hostname="b", state="Waiting", reason="DriverBuilding"}', values: '0x20'}
      - {series: 'gpuwright_node_ready{hostname="c", state="Disabled", reason="GPUsHidden"}', values: '0x20'}
    alert_rule_test:
      - eval_time: 9m
        alertname: GPUNodeNotReady
      - eval_time: 11m
        alertname: GPUNodeNotReady
        exp_alerts:
          - exp_labels: {severity: critical, hostname: a, reason: DriverFailed}
            exp_annotations:
              summary: "No GPU pod can run on a: DriverFailed."
              description: Run `gpuwright doctor` for the cause and the fix.
  - interval: 1m
    input_series:
      - {series: 'gpuwright_node_ready{hostname="a", state="Waiting", reason="DriverBuilding"}', values: '0x50'}
      - {series: 'gpuwright_node_ready{hostname="b", state="Waiting", reason="Draining"}', values: '0x50'}
    alert_rule_test:
      - eval_time: 44m
        alertname: GPUNodeWaitingTooLong
      - eval_time: 46m
        alertname: GPUNodeWaitingTooLong
        exp_alerts:
          - exp_labels: {severity: warning, hostname: a}
            exp_annotations:
              summary: "The GPUs of a have been on their way for 45 minutes."
              description: Run `gpuwright status` to see what the node waits for.
  - interval: 1m
    input_series:
      - {series: 'gpuwright_maintenance_due{hostname="a", state="Failed", reason="RepairStopped"}', values: '1x5'}
      - {series: 'gpuwright_maintenance_due{hostname="b", state="Failed", reason="RepairStopped"}', values: '1x5'}
      - {series: 'gpuwright_maintenance_due{hostname="c", state="Failed", reason="RolloutHalted"}', values: '1x5'}
    alert_rule_test:
      - eval_time: 0m
        alertname: GPURepairStopped
      - eval_time: 2m
        alertname: GPURepairStopped
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "So many nodes have a faulty GPU that repair has stopped. 2 wait for it."
              description: Look for what the nodes share, such as a driver, a job or their cooling.
  - interval: 1m
    input_series:
      - {series: 'gpuwright_maintenance_due{hostname="a", state="Failed", reason="RepairsExhausted"}', values: '1x20'}
      - {series: 'gpuwright_maintenance_due{hostname="b", state="Failed", reason="RepairStopped"}', values: '1x20'}
      - {series: 'gpuwright_maintenance_due{hostname="c", state="Waiting", reason="MaintenanceQueued"}', values: '1x20'}
    alert_rule_test:
      - eval_time: 9m
        alertname: GPUMaintenanceStuck
      - eval_time: 11m
        alertname: GPUMaintenanceStuck
        exp_alerts:
          - exp_labels: {severity: warning, hostname: a, reason: RepairsExhausted}
            exp_annotations:
              summary: "A maintenance on a needs you: RepairsExhausted."
              description: Run `gpuwright doctor` for the cause and the fix.
  - interval: 1m
    input_series:
      - {series: 'gpuwright_node_warning{hostname="a", reason="HealthNotWatched"}', values: '1x20'}
      - {series: 'gpuwright_node_warning{hostname="b", reason="GPUDegraded"}', values: '1x20'}
    alert_rule_test:
      - eval_time: 9m
        alertname: GPUHealthNotWatched
      - eval_time: 11m
        alertname: GPUHealthNotWatched
        exp_alerts:
          - exp_labels: {severity: warning, hostname: a}
            exp_annotations:
              summary: "Faults of the GPUs of a may go unnoticed."
              description: Run `gpuwright doctor` for the cause and the fix.
  - interval: 1m
    input_series:
      - {series: 'up{job="gpuwright-metrics", instance="a"}', values: '0x20'}
      - {series: 'up{job="gpuwright-metrics", instance="b"}', values: '1x20'}
      - {series: 'up{job="other", instance="c"}', values: '0x20'}
    alert_rule_test:
      - eval_time: 9m
        alertname: GPUAgentDown
      - eval_time: 11m
        alertname: GPUAgentDown
        exp_alerts:
          - exp_labels: {severity: warning, job: gpuwright-metrics, instance: a}
            exp_annotations:
              summary: "The agent at a does not answer."
              description: Run `gpuwright doctor`, and check that no NetworkPolicy keeps Prometheus from port 9400.
  - interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_TEMP{hostname="a", gpu="0", UUID="u", pod="p"}', values: '90x20'}
      - {series: 'DCGM_FI_DEV_GPU_TEMP{hostname="a", gpu="1"}', values: '80x20'}
    alert_rule_test:
      - eval_time: 9m
        alertname: GPUHot
      - eval_time: 11m
        alertname: GPUHot
        exp_alerts:
          - exp_labels: {severity: warning, hostname: a, gpu: "0", UUID: u}
            exp_annotations:
              summary: "GPU 0 of a is at 90 °C."
              description: Most cards slow down near this temperature. Check the node's cooling.
  - interval: 1m
    input_series:
      - {series: 'gpuwright_gpu_idle_seconds{namespace="n", pod="p", gpu="0"}', values: '0+60x130'}
      - {series: 'gpuwright_gpu_idle_seconds{namespace="n", pod="p", gpu="1"}', values: '0x130'}
    alert_rule_test:
      - eval_time: 119m
        alertname: GPUAllocatedButIdle
      - eval_time: 122m
        alertname: GPUAllocatedButIdle
        exp_alerts:
          - exp_labels: {severity: info, namespace: n, pod: p}
            exp_annotations:
              summary: "Pod n/p has not used 1 of its GPUs for two hours."
              description: Another job could have them.
  - interval: 1m
    input_series:
      - {series: 'leader_election_master_status{name="gpuwright", instance="a"}', values: '1x9 stale'}
      - {series: 'leader_election_master_status{name="gpuwright", instance="b"}', values: '0x20'}
      - {series: 'leader_election_master_status{name="kube-scheduler"}', values: '1x20'}
    alert_rule_test:
      - eval_time: 14m
        alertname: GPUControllerDown
      - eval_time: 16m
        alertname: GPUControllerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No controller of gpuwright is at work, so policies, maintenance and the guard of queued pods have stopped.
              description: Run `gpuwright doctor`, and check that no NetworkPolicy keeps Prometheus from port 8080.
  - interval: 1m
    input_series:
      - {series: 'controller_runtime_reconcile_errors_total{job="gpuwright-controller-metrics", controller="nodes"}', values: '0 1x15 2x15 3x15'}
      - {series: 'controller_runtime_reconcile_errors_total{job="gpuwright-controller-metrics", controller="policies"}', values: '0 5x50'}
      - {series: 'controller_runtime_reconcile_errors_total{job="another", controller="theirs"}', values: '0+1x50'}
    alert_rule_test:
      - eval_time: 29m
        alertname: GPUControllerFailing
      - eval_time: 35m
        alertname: GPUControllerFailing
        exp_alerts:
          - exp_labels: {severity: warning, controller: nodes}
            exp_annotations:
              summary: The nodes reconciler of gpuwright keeps failing.
              description: Run `gpuwright doctor`, and read the controller's log.
