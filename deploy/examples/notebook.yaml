# JupyterLab in a slice of 8 GiB. Its log has the address, with the token.
#
#   kubectl logs notebook
#   kubectl port-forward notebook 8888
#
# More memory, with no restart of the kernel:
#
#   kubectl annotate pod notebook --overwrite gpuslice.io/target-memory=16Gi
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  containers:
    - name: jupyter
      image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
      command: [sh, -c, pip install -q jupyterlab && exec jupyter lab --allow-root --no-browser]
      resources:
        limits:
          gpuslice.io/memory-gib: 8
