groups:
  - name: gpuwright
    rules:
      - alert: GPUFaulty
        # A card's reason changes while it is repaired, which must not start the wait again.
        expr: max by (hostname, gpu, UUID) (gpuwright_gpu_healthy{state="Unhealthy", reason!=""}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.hostname }} is out of service.
          description: Run `gpuwright doctor` for the cause and the fix.
      - alert: GPUNodeNotReady
        expr: max by (hostname, reason) (gpuwright_node_ready{state="Failed"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No GPU pod can run on {{ $labels.hostname }}: {{ $labels.reason }}."
          description: Run `gpuwright doctor` for the cause and the fix.
      - alert: GPUNodeWaitingTooLong
        # A drain has no time limit, and a driver's build takes up to 30 minutes.
        expr: max by (hostname) (gpuwright_node_ready{state="Waiting", reason!="Draining"}) == 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: The GPUs of {{ $labels.hostname }} have been on their way for 45 minutes.
          description: Run `gpuwright status` to see what the node waits for.
      - alert: GPURepairStopped
        expr: count(gpuwright_maintenance_due{reason="RepairStopped"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: So many nodes have a faulty GPU that repair has stopped. {{ $value }} wait for it.
          description: Look for what the nodes share, such as a driver, a job or their cooling.
      - alert: GPUMaintenanceStuck
        expr: max by (hostname, reason) (gpuwright_maintenance_due{state="Failed", reason!="RepairStopped"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A maintenance on {{ $labels.hostname }} needs you: {{ $labels.reason }}."
          description: Run `gpuwright doctor` for the cause and the fix.
      - alert: GPUHealthNotWatched
        expr: max by (hostname) (gpuwright_node_warning{reason="HealthNotWatched"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Faults of the GPUs of {{ $labels.hostname }} may go unnoticed.
          description: Run `gpuwright doctor` for the cause and the fix.
      - alert: GPUAgentDown
        expr: up{job="gpuwright-metrics"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent at {{ $labels.instance }} does not answer.
          description: Run `gpuwright doctor`, and check that no NetworkPolicy keeps Prometheus from port 9400.
      - alert: GPUControllerDown
        expr: absent(leader_election_master_status{name="gpuwright"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller of gpuwright is at work, so policies, maintenance and the guard of queued pods have stopped.
          description: Run `gpuwright doctor`, and check that no NetworkPolicy keeps Prometheus from port 8080.
      - alert: GPUControllerFailing
        # A failed reconcile is tried again after up to 17 minutes.
        expr: sum by (controller) (increase(controller_runtime_reconcile_errors_total{job="gpuwright-controller-metrics"}[20m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.controller }} reconciler of gpuwright keeps failing.
          description: Run `gpuwright doctor`, and read the controller's log.
      - alert: GPUHot
        expr: max by (hostname, gpu, UUID) (DCGM_FI_DEV_GPU_TEMP) >= 88
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.hostname }} is at {{ $value }} °C.
          description: Most cards slow down near this temperature. Check the node's cooling.
      - alert: GPUAllocatedButIdle
        expr: count by (namespace, pod) (gpuwright_gpu_idle_seconds > 2 * 3600)
        labels: {severity: info}
        annotations:
          summary: Pod {{ $labels.namespace }}/{{ $labels.pod }} has not used {{ $value }} of its GPUs for two hours.
          description: Another job could have them.
