# GKE admits pods of this priority only to a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuslice-critical-pods
spec:
  hard:
    pods: 10k # Two for each node.
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
