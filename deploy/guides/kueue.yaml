# A queue with 150 GiB of GPU memory, and a Job in it. It needs Kueue 0.15 or later.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: gpuslice}
spec:
  nodeLabels: {gpuslice.io/enabled: "true"}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: gpu-memory}
spec:
  namespaceSelector: {}
  resourceGroups:
    # Kueue admits a Job only if every resource that it requests is listed here.
    - coveredResources: [cpu, memory, gpuslice.io/memory-gib]
      flavors:
        - name: gpuslice
          resources:
            - {name: cpu, nominalQuota: 64}
            - {name: memory, nominalQuota: 512Gi}
            - {name: gpuslice.io/memory-gib, nominalQuota: 150}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: gpu, namespace: default}
spec: {clusterQueue: gpu-memory}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: queued
  namespace: default
  labels: {kueue.x-k8s.io/queue-name: gpu}
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
          command: [python, -c, import torch; print(torch.cuda.mem_get_info())]
          resources:
            requests: {cpu: 1, memory: 4Gi}
            limits:
              gpuslice.io/memory-gib: 10
