# vLLM in a slice of 10 GiB.
#
#   kubectl port-forward service/vllm 8000
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      # The Service would otherwise set VLLM_PORT, which vLLM reads as a setting of its own.
      enableServiceLinks: false
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.11.0
          command: [vllm, serve, Qwen/Qwen2.5-1.5B-Instruct]
          # A share of the slice. It must leave 0.7 GiB, which the default doesn't in a small one.
          args: [--gpu-memory-utilization=0.85, --max-model-len=8192]
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            limits:
              gpuslice.io/memory-gib: 10
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app: vllm}
  ports:
    - {name: http, port: 8000, targetPort: http}
