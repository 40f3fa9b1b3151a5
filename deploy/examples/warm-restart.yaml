# Weights that stay on the GPU when their container crashes. It crashes on purpose at its first start:
#
#   kubectl logs warm-restart --previous    # loaded 4 GiB in ...
#   kubectl logs warm-restart               # opened 4 GiB in ..., with the same checksum
#
# First give it the program and the Python package, from the repository's root:
#
#   kubectl create configmap warm-restart --from-file=examples/warm_restart.py
#   kubectl create configmap gpuslice-python --from-file=python/gpuslice
apiVersion: v1
kind: Pod
metadata:
  name: warm-restart
spec:
  restartPolicy: Always
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  containers:
    - name: main
      image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
      command:
        - sh
        - -c
        - |
          if mkdir /scratch/started 2>/dev/null; then ending=--crash; else ending=--serve; fi
          python /program/warm_restart.py --gib 4 $ending
          exit $? # Keeps Python from being process 1, which a signal of its own could not kill.
      env:
        - {name: PYTHONPATH, value: /packages}
      resources:
        limits:
          gpuslice.io/memory-gib: 6
      volumeMounts:
        - {name: program, mountPath: /program}
        - {name: package, mountPath: /packages/gpuslice}
        - {name: scratch, mountPath: /scratch}
  volumes:
    - {name: program, configMap: {name: warm-restart}}
    - {name: package, configMap: {name: gpuslice-python}}
    - {name: scratch, emptyDir: {}}
