# A rule file for Prometheus. Each sample is what a namespace used in one minute, so add them up:
#   sum_over_time(namespace:gpuslice_gib_hours:sum1m[30d])
groups:
  - name: gpuslice-chargeback
    interval: 1m
    rules:
      # A slice that has shrunk still keeps its request from other pods.
      - record: namespace:gpuslice_gib_hours:sum1m
        expr: >-
          sum by (namespace) (
            gpuslice_slice_size_bytes > gpuslice_slice_requested_bytes or gpuslice_slice_requested_bytes
          ) / 2^30 / 60
