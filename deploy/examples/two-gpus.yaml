# A slice of 16 GiB, as 8 GiB on each of two GPUs that can reach each other.
#
#   kubectl logs -f two-gpus
apiVersion: v1
kind: Pod
metadata:
  name: two-gpus
  annotations:
    gpuslice.io/gpus: "2"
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

          for gpu in range(torch.cuda.device_count()):
              print(f"GPU {gpu} has {torch.cuda.mem_get_info(gpu)[1] >> 30} GiB")
          data = torch.randn(1 << 28, device="cuda:0")
          print("Copied intact:", torch.equal(data.to("cuda:1").cpu(), data.cpu()))
      resources:
        limits:
          gpuslice.io/memory-gib: 16
