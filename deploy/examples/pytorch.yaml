# An unmodified PyTorch program in a slice of 4 GiB.
#
#   kubectl logs -f job/pytorch
apiVersion: batch/v1
kind: Job
metadata:
  name: pytorch
spec:
  template:
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: train
          image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
          command:
            - python
            - -uc
            - |
              import torch

              print(f"The GPU has {torch.cuda.mem_get_info()[1] >> 30} GiB")
              model = torch.nn.Linear(4096, 4096).cuda()
              optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
              for step in range(500):
                  batch = torch.randn(1024, 4096, device="cuda")
                  loss = torch.nn.functional.mse_loss(model(batch), batch)
                  optimizer.zero_grad()
                  loss.backward()
                  optimizer.step()
              print(f"Loss {loss.item():.3f}")
          resources:
            limits:
              gpuslice.io/memory-gib: 4
