# Ollama in a slice of 8 GiB.
#
#   kubectl exec ollama -- ollama run qwen2.5:3b Hello
apiVersion: v1
kind: Pod
metadata:
  name: ollama
spec:
  enableServiceLinks: false
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  containers:
    - name: ollama
      image: ollama/ollama:0.12.3
      env:
        # Each loaded model has a process, and so a context of 0.5 GiB.
        - {name: OLLAMA_MAX_LOADED_MODELS, value: "1"}
        - {name: OLLAMA_CONTEXT_LENGTH, value: "8192"}
        # The slice is reserved anyway, so unloading the model would help nobody.
        - {name: OLLAMA_KEEP_ALIVE, value: "-1"}
      resources:
        limits:
          gpuslice.io/memory-gib: 8
