# A team's namespace with 40 GiB of GPU memory, of which its servers may have 10.
apiVersion: v1
kind: Namespace
metadata: {name: research}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: gpu-serving}
value: 1000
description: Has batch pods evicted if it finds no room.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: gpu-batch}
value: -1000
preemptionPolicy: Never
description: Uses what is left, and may be evicted.
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: gpu-memory, namespace: research}
spec:
  hard:
    requests.gpuslice.io/memory-gib: 40
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: gpu-serving, namespace: research}
spec:
  hard:
    requests.gpuslice.io/memory-gib: 10
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [gpu-serving]}
