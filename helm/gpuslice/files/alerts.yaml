# A rule file for Prometheus. It expects the scrape to add job="gpuslice" and a node label.
groups:
  - name: gpuslice
    rules:
      - alert: GpusliceDown
        expr: up{job="gpuslice"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The gpuslice agent or plugin on {{ $labels.node }} doesn't answer.
          description: No new GPU container starts there. Read the logs of its gpuslice pod.
      - alert: GpuslicePluginNotRegistered
        expr: gpuslice_plugin_registered == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The kubelet on {{ $labels.node }} isn't offered any GPU memory.
          description: Run gpuslice doctor in the plugin's container.
      - alert: GpusliceGpuUnhealthy
        expr: gpuslice_gpu_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.gpu_uuid }} on {{ $labels.node }} has failed and not recovered."
          description: It gets no new slice. gpuslice status names the fault.
      - alert: GpusliceLedgerUnhealthy
        expr: gpuslice_ledger_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ $labels.node }} can't read or write its ledger.
          description: gpuslice status says why. Check for a full disk under the state directory.
      - alert: GpusliceKeeperDisconnected
        expr: gpuslice_keeper_connected == 0 unless on (instance) gpuslice_draining == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No keeper holds the slices' memory on {{ $labels.node }}.
          description: A restart of the agent would lose named buffers. Check the keeper's pod.
      - alert: GpusliceMemoryMissing
        expr: gpuslice_slice_missing_bytes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.slice }} on {{ $labels.node }} lacks {{ $value | humanize1024 }}B of its memory."
          description: Something outside the slices has taken it. Look for a process with no slice.
      - alert: GpusliceProcessWithoutSlice
        expr: gpuslice_gpu_processes_without_slice > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A process with no slice uses {{ $labels.gpu_uuid }} on {{ $labels.node }}.
          description: The agent's log names it. Check for another GPU device plugin.
      - alert: GpusliceProcessKilled
        expr: increase(gpuslice_slice_kills_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A process of {{ $labels.slice }} was killed for going over its slice.
          description: The pod's Events give the sizes.
      - alert: GpusliceSliceThrottled
        expr: increase(gpuslice_slice_throttled_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.slice }} keeps reaching one of the agent's limits."
          description: The pod's Events name the limit.
      - alert: GpuslicePodsWaiting
        expr: gpuslice_plugin_waiting_pods > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods on {{ $labels.node }} are waiting for room on a GPU.
          description: Their Events say why. Delete them, or make room.
      - alert: GpusliceStillDraining
        expr: gpuslice_draining == 1
        for: 6h
        labels: {severity: info}
        annotations:
          summary: The GPUs of {{ $labels.node }} have been out of service for six hours.
          description: gpuslice undrain puts them back.
