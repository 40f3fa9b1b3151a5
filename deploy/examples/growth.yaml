# A slice that starts at 4 GiB and grows to 8 GiB as its program allocates.
#
#   kubectl logs -f growth
apiVersion: v1
kind: Pod
metadata:
  name: growth
  annotations:
    # At most growth.maxFactor times the request.
    gpuslice.io/max-memory: 8Gi
spec:
  restartPolicy: Never
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  containers:
    - name: main
      image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
      command:
        - python
        - -uc
        - |
          import torch

          kept = []
          try:
              while True:
                  kept.append(torch.empty(1 << 30, dtype=torch.uint8, device="cuda"))
                  print(f"{len(kept)} GiB in a GPU of {torch.cuda.mem_get_info()[1] >> 20} MiB")
          except torch.cuda.OutOfMemoryError:
              print("That is the limit")
      resources:
        limits:
          gpuslice.io/memory-gib: 4
