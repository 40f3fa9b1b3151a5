# Tells Karpenter what a node of this instance type will offer. Make one for each type.
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata: {name: gpuslice-g6e-xlarge}
spec:
  requirements:
    - {key: node.kubernetes.io/instance-type, operator: In, values: [g6e.xlarge]}
  capacity:
    # No more than `kubectl describe node` shows for such a node.
    gpuslice.io/memory-gib: 44
