# Made from the chart by scripts/render-manifests. Change the chart, and not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: gpuslice
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuslice
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslice
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
rules:
  # The plugin reads its node's pods, annotates them, and gives a deadline to one that can't start.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  # It tells their owners what happened,
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # and labels and taints its node.
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  # It records growth on the namespace's quotas.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, patch]}
  # It evicts a pod that has waited too long, or that a more important one needs the room of,
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # once it knows that no Job will fail for it, and that the budgets allow all that it takes.
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslice
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslice}
subjects:
  - {kind: ServiceAccount, name: gpuslice, namespace: "gpuslice"}
---
# Lists each node's agent and plugin for Prometheus to find.
apiVersion: v1
kind: Service
metadata:
  name: gpuslice-metrics
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: "gpuslice"
    app.kubernetes.io/instance: "gpuslice"
    app.kubernetes.io/component: agent
  ports:
    - {name: agent, port: 9410, targetPort: agent}
    - {name: plugin, port: 9411, targetPort: plugin}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuslice
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: "gpuslice"
      app.kubernetes.io/instance: "gpuslice"
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    # A node must never have two agents, nor two plugins for one resource.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: gpuslice
        app.kubernetes.io/name: gpuslice
        app.kubernetes.io/version: 0.1.0
      annotations:
        kubectl.kubernetes.io/default-container: agent
    spec:
      serviceAccountName: gpuslice
      # Only the plugin gets the token.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The driver names processes by their ids on the host.
      hostPID: true
      nodeSelector:
        gpuslice.io/enabled: "true"
      priorityClassName: system-node-critical
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      - key: gpuslice.io/unavailable
        operator: Exists
      containers:
        - name: agent
          image: "gpuslice:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [gpuslice-agent]
          args:
            - "--state-dir=/var/lib/gpuslice"
            - --metrics-address=:9410
            - --over-limit=kill
            - --without-slice=report
            - --placement=binpack
            - --recovery-seconds=60
            - "--driver-root=/host"
            - --growth-reserve=0
          ports:
            - {name: agent, containerPort: 9410}
          startupProbe:
            httpGet: {path: /healthz, port: agent}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: agent}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: agent}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            # Kubernetes has no other way to open device nodes that no plugin has handed out.
            privileged: true
          volumeMounts:
            # The ledger and the sockets.
            - {name: state, mountPath: "/var/lib/gpuslice"}
            # The driver's libraries. A driver container mounts them after this pod has started.
            - {name: driver, mountPath: "/host", readOnly: true, mountPropagation: HostToContainer}
            # Device nodes that are made after this pod has started.
            - {name: dev, mountPath: /dev}
        - name: plugin
          image: "gpuslice:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [gpuslice-plugin]
          args:
            - "--state-dir=/var/lib/gpuslice"
            - --health-address=:9411
            - --domain=gpuslice.io
            - --node-name=$(NODE_NAME)
            - --max-factor=2
            - --evict-after-seconds=120
            - "--node-selector=gpuslice.io/enabled=true"
            - "--driver-root=/"
            - --host-root=/host
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: plugin, containerPort: 9411}
          startupProbe:
            httpGet: {path: /healthz, port: plugin}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: plugin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: plugin}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          terminationMessagePolicy: FallbackToLogsOnError
          # Root, since the kubelet's sockets and the state directory are root's, but no capability.
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The agent's socket, and the shim that it installs for pods.
            - {name: state, mountPath: "/var/lib/gpuslice"}
            # To register, and to read which container holds which memory.
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            # To tell the container runtime what a container gets.
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: api, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            # To find the files and device nodes that it names there. It opens no device.
            - {name: driver, mountPath: "/host", readOnly: true, mountPropagation: HostToContainer}
            - {name: dev, mountPath: /host/dev, readOnly: true}
      volumes:
        - name: state
          hostPath: {path: "/var/lib/gpuslice", type: DirectoryOrCreate}
        # The kubelet's --root-dir doesn't move this one.
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
        - name: cdi
          hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}
        - name: api
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
        - name: driver
          hostPath: {path: "/", type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuslice-keeper
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/component: keeper
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: "gpuslice"
      app.kubernetes.io/instance: "gpuslice"
      app.kubernetes.io/component: keeper
  # It holds the slices' memory while an upgrade restarts the agent, so it must not restart with it.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: keeper
        app.kubernetes.io/instance: gpuslice
        app.kubernetes.io/name: gpuslice
        app.kubernetes.io/version: 0.1.0
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        gpuslice.io/enabled: "true"
      priorityClassName: system-node-critical
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      - key: gpuslice.io/unavailable
        operator: Exists
      containers:
        - name: keeper
          image: "gpuslice:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [gpuslice-keeper]
          args: ["--state-dir=/var/lib/gpuslice"]
          # A restart loses nothing while the agent runs, which fills the new keeper.
          livenessProbe:
            exec: {command: [gpuslice-keeper, --check, "--state-dir=/var/lib/gpuslice"]}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          resources:
            requests:
              cpu: 50m
              memory: 16Mi
          terminationMessagePolicy: FallbackToLogsOnError
          # Root, since the state directory is root's. It is sent open files, so it needs no device.
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # For its socket.
            - {name: state, mountPath: "/var/lib/gpuslice"}
      volumes:
        - name: state
          hostPath: {path: "/var/lib/gpuslice", type: DirectoryOrCreate}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuslice-mps
  namespace: "gpuslice"
  labels:
    app.kubernetes.io/component: mps
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: "gpuslice"
      app.kubernetes.io/instance: "gpuslice"
      app.kubernetes.io/component: mps
  # The end of an MPS server is the end of its clients' CUDA contexts.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: mps
        app.kubernetes.io/instance: gpuslice
        app.kubernetes.io/name: gpuslice
        app.kubernetes.io/version: 0.1.0
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # An MPS server knows its clients by their ids on the host.
      hostPID: true
      nodeSelector:
        gpuslice.io/enabled: "true"
      priorityClassName: system-node-critical
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      - key: gpuslice.io/unavailable
        operator: Exists
      containers:
        - name: mps
          image: "gpuslice:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [gpuslice-mps]
          args:
            - "--state-dir=/var/lib/gpuslice"
            - "--driver-root=/host"
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          terminationMessagePolicy: FallbackToLogsOnError
          # As for the agent, to open the GPUs.
          securityContext: {readOnlyRootFilesystem: true, privileged: true}
          volumeMounts:
            - {name: state, mountPath: "/var/lib/gpuslice"}
            - {name: driver, mountPath: "/host", readOnly: true, mountPropagation: HostToContainer}
            - {name: dev, mountPath: /dev}
      volumes:
        - name: state
          hostPath: {path: "/var/lib/gpuslice", type: DirectoryOrCreate}
        - name: driver
          hostPath: {path: "/", type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuslice-plugin
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, pods, resourcequotas]}
  matchConditions:
    - {name: plugin, expression: "request.userInfo.username == 'system:serviceaccount:gpuslice:gpuslice'"}
  variables:
    - {name: node, expression: "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"}
    - {name: kind, expression: request.kind.kind}
    - {name: now, expression: dyn(object)}
    - {name: was, expression: dyn(oldObject)}
    # Of each of these, the keys that differ.
    - name: annotations
      expression: >-
        [[variables.now.metadata.?annotations.orValue({}), variables.was.metadata.?annotations.orValue({})]].map(m,
        (m[0].map(k, k) + m[1].map(k, k)).filter(k, !(k in m[0] && k in m[1] && m[0][k] == m[1][k])))[0]
    - name: labels
      expression: >-
        [[variables.now.metadata.?labels.orValue({}), variables.was.metadata.?labels.orValue({})]].map(m,
        (m[0].map(k, k) + m[1].map(k, k)).filter(k, !(k in m[0] && k in m[1] && m[0][k] == m[1][k])))[0]
    - name: metadata
      expression: >-
        [[variables.now.?metadata.orValue({}), variables.was.?metadata.orValue({})]].map(m,
        (m[0].map(k, k) + m[1].map(k, k)).filter(k, !(k in m[0] && k in m[1] && m[0][k] == m[1][k])))[0]
    - name: spec
      expression: >-
        [[variables.now.?spec.orValue({}), variables.was.?spec.orValue({})]].map(m,
        (m[0].map(k, k) + m[1].map(k, k)).filter(k, !(k in m[0] && k in m[1] && m[0][k] == m[1][k])))[0]
    - name: taints
      expression: >-
        [variables.now, variables.was].map(o, o.?spec.?taints.orValue([]).filter(t,
        !(t.key in ['gpuslice.io/unavailable', 'gpuslice.io/crowded']) || t.effect == 'NoExecute'))
  validations:
    - expression: >-
        variables.kind == 'ResourceQuota' || variables.node != '' && variables.node ==
        (variables.kind == 'Node' ? request.name : variables.was.spec.?nodeName.orValue(''))
      reason: Forbidden
      message: the gpuslice plugin may change only its own node and that node's pods
    - expression: >-
        variables.metadata.all(k, k in ['labels', 'annotations', 'managedFields', 'generation', 'resourceVersion'])
        && variables.labels.all(k, variables.kind == 'Node' && k in
        ['gpuslice.io/gpu-model', 'gpuslice.io/gpu-memory-gib', 'gpuslice.io/gpu-count', 'gpuslice.io/driver-version'])
        && variables.annotations.all(k, k.startsWith(variables.kind == 'ResourceQuota' ? 'growth.gpuslice.io/' : 'status.gpuslice.io/'))
        && variables.spec.all(k, k in ['taints', 'activeDeadlineSeconds'])
        && variables.taints[0] == variables.taints[1]
      reason: Forbidden
      message: the gpuslice plugin may change only its own keys
    - expression: >-
        variables.kind != 'Pod' || (variables.was.spec.containers + variables.was.spec.?initContainers.orValue([]))
        .exists(c, c.?resources.?limits[?'gpuslice.io/memory-gib'].hasValue())
      reason: Forbidden
      message: the gpuslice plugin may change only pods that ask for GPU memory
    - expression: >-
        variables.kind != 'ResourceQuota' || variables.annotations.all(k,
        variables.now.metadata.?annotations[?k].orValue(' on ' + variables.node).endsWith(' on ' + variables.node))
      reason: Forbidden
      message: the gpuslice plugin may charge only its own node's growth
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuslice-label
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - {name: plugin, expression: "request.userInfo.username == 'system:serviceaccount:gpuslice:gpuslice'"}
  validations:
    - expression: object.metadata.?labels[?'gpuslice.io/eviction'].orValue('') == 'true'
      reason: Forbidden
      message: the gpuslice plugin's Evictions must have the label gpuslice.io/eviction=true
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuslice-eviction
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - {name: plugin, expression: "request.userInfo.username == 'system:serviceaccount:gpuslice:gpuslice'"}
    - {name: victim, expression: params.metadata.name == request.name}
  validations:
    - expression: has(params.spec.nodeName) && params.spec.nodeName == request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
      reason: Forbidden
      message: the gpuslice plugin may change only its own node and that node's pods
    - expression: >-
        (params.spec.containers + params.spec.?initContainers.orValue([]))
        .exists(c, c.?resources.?limits[?'gpuslice.io/memory-gib'].hasValue())
      reason: Forbidden
      message: the gpuslice plugin may change only pods that ask for GPU memory
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuslice-mistakes
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: asks
      expression: "(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, c.?resources.?limits[?'gpuslice.io/memory-gib'].hasValue())"
  variables:
    - name: names
      expression: "(object.spec.containers + object.spec.?initContainers.orValue([])).map(c, c.name)"
    # No node has 5000 GiB. 10G is ten billion, and 10240 was meant as MiB.
    - name: huge
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).filter(c, c.?resources.?limits[?'gpuslice.io/memory-gib'].hasValue())
        .map(c, string(c.resources.limits['gpuslice.io/memory-gib']))
        .filter(q, q.endsWith('i') || quantity(q).isGreaterThan(quantity('5000')))
    # Each annotation as its name and its entries, which are [VALUE] or [CONTAINER, VALUE].
    - name: annotations
      expression: >-
        object.metadata.?annotations.orValue({}).filter(k, k.lowerAscii().startsWith('gpuslice.io/'))
        .map(k, [k.lowerAscii(), object.metadata.annotations[k].lowerAscii().replace('"', '').replace("'", '')])
        .map(a, [dyn(a[0]), dyn((a[1].contains('=') ? a[1].replace('\n', ',').split(',') : [a[1]])
        .filter(e, e.trim() != '').map(e, e.split('=', 2).map(part, part.trim())))])
  validations:
    - expression: size(variables.huge) == 0
      messageExpression: >-
        'gpuslice.io/memory-gib is ' + variables.huge[0] + ', but it counts GiB: write a whole number with no unit, such as 10'
    - expression: >-
        variables.annotations.all(a, a[0] != 'gpuslice.io/target-memory' || a[1].all(e,
        e[size(e) - 1].matches(r'^((0*[1-9][0-9]*(\.[0-9]*)?|0*\.0*[1-9][0-9]*)\s*[kmgt]i?b?)$') && (size(e) == 1 || e[0] in variables.names)
        && a[1].exists_one(other, size(other) == size(e) && (size(e) == 1 || other[0] == e[0]))))
      messageExpression: >-
        'the annotation gpuslice.io/target-memory is malformed: write a size with a unit, such as 16Gi; or name containers, as in '
        + variables.names[0] + '=16Gi'
    - expression: >-
        variables.annotations.all(a, a[0] != 'gpuslice.io/max-memory' || a[1].all(e,
        e[size(e) - 1].matches(r'^((0*[1-9][0-9]*(\.[0-9]*)?|0*\.0*[1-9][0-9]*)\s*[kmgt]i?b?|(0+\.?|\.0)0*(\s*[kmgt]i?b?)?)$') && (size(e) == 1 || e[0] in variables.names)
        && a[1].exists_one(other, size(other) == size(e) && (size(e) == 1 || other[0] == e[0]))))
      messageExpression: >-
        'the annotation gpuslice.io/max-memory is malformed: write a size with a unit, such as 16Gi; or name containers, as in '
        + variables.names[0] + '=16Gi'
    - expression: >-
        variables.annotations.all(a, a[0] != 'gpuslice.io/gpus' || a[1].all(e,
        e[size(e) - 1].matches(r'^(\+?0*[1-9][0-9]{0,8})$') && (size(e) == 1 || e[0] in variables.names)
        && a[1].exists_one(other, size(other) == size(e) && (size(e) == 1 || other[0] == e[0]))))
      messageExpression: >-
        'the annotation gpuslice.io/gpus is malformed: write a number of GPUs, such as 2; or name containers, as in '
        + variables.names[0] + '=2'
    - expression: >-
        variables.annotations.all(a, a[0] != 'gpuslice.io/allocator' || a[1].all(e,
        e[size(e) - 1].matches(r'^(auto|arena|driver)$') && (size(e) == 1 || e[0] in variables.names)
        && a[1].exists_one(other, size(other) == size(e) && (size(e) == 1 || other[0] == e[0]))))
      messageExpression: >-
        'the annotation gpuslice.io/allocator is malformed: write auto, arena or driver; or name containers, as in '
        + variables.names[0] + '=driver'
    - expression: >-
        variables.annotations.all(a, a[0] != 'gpuslice.io/handle-type' || a[1].all(e,
        e[size(e) - 1].matches(r'^(auto|posix|fabric)$') && (size(e) == 1 || e[0] in variables.names)
        && a[1].exists_one(other, size(other) == size(e) && (size(e) == 1 || other[0] == e[0]))))
      messageExpression: >-
        'the annotation gpuslice.io/handle-type is malformed: write auto, posix or fabric; or name containers, as in '
        + variables.names[0] + '=posix'
    - expression: >-
        variables.annotations.all(a, a[0] != 'gpuslice.io/placement' || a[1].all(e,
        e[size(e) - 1].matches(r'^(binpack|spread)$') && (size(e) == 1 || e[0] in variables.names)
        && a[1].exists_one(other, size(other) == size(e) && (size(e) == 1 || other[0] == e[0]))))
      messageExpression: >-
        'the annotation gpuslice.io/placement is malformed: write binpack or spread; or name containers, as in '
        + variables.names[0] + '=spread'
    - expression: >-
        variables.annotations.all(a, a[0] != 'gpuslice.io/compute-limit' || a[1].all(e,
        e[size(e) - 1].matches(r'^(\+?0*([1-9][0-9]?|100)\s*%)$') && (size(e) == 1 || e[0] in variables.names)
        && a[1].exists_one(other, size(other) == size(e) && (size(e) == 1 || other[0] == e[0]))))
      messageExpression: >-
        'the annotation gpuslice.io/compute-limit is malformed: write a whole percentage, such as 30%; or name containers, as in '
        + variables.names[0] + '=30%'
    - expression: >-
        variables.annotations.all(a, a[0] != 'gpuslice.io/compute-priority' || a[1].all(e,
        e[size(e) - 1].matches(r'^(high|normal|low)$') && (size(e) == 1 || e[0] in variables.names)
        && a[1].exists_one(other, size(other) == size(e) && (size(e) == 1 || other[0] == e[0]))))
      messageExpression: >-
        'the annotation gpuslice.io/compute-priority is malformed: write high, normal or low; or name containers, as in '
        + variables.names[0] + '=high'
    - expression: >-
        variables.annotations.all(a, a[0] != 'gpuslice.io/concurrent' || a[1].all(e,
        e[size(e) - 1].matches(r'^(true|false)$') && (size(e) == 1 || e[0] in variables.names)
        && a[1].exists_one(other, size(other) == size(e) && (size(e) == 1 || other[0] == e[0]))))
      messageExpression: >-
        'the annotation gpuslice.io/concurrent is malformed: write true or false; or name containers, as in '
        + variables.names[0] + '=true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuslice-quota
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: asks
      expression: "(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, c.?resources.?limits[?'gpuslice.io/memory-gib'].hasValue())"
    - name: counts
      expression: params.?spec.?hard[?'requests.gpuslice.io/memory-gib'].hasValue()
  variables:
    - name: grown
      expression: >-
        params.metadata.?annotations.orValue({}).filter(k, k.startsWith('growth.gpuslice.io/'))
        .map(k, params.metadata.annotations[k]).filter(text, text.matches('^[0-9]{1,9} '))
        .map(text, int(text.split(' ')[0])).sum()
    - name: left
      expression: >-
        quantity(string(params.spec.hard['requests.gpuslice.io/memory-gib'])).asInteger() - variables.grown
        - quantity(string(params.?status.?used[?'requests.gpuslice.io/memory-gib'].orValue('0'))).asInteger()
    - name: sidecars
      expression: >-
        object.spec.?initContainers.orValue([]).filter(c, c.?restartPolicy.orValue('') == 'Always')
    - name: claimed
      expression: "0"
    - name: asked
      expression: >-
        variables.claimed + ([(object.spec.containers + variables.sidecars).filter(c, c.?resources.?limits[?'gpuslice.io/memory-gib'].hasValue())
        .map(c, quantity(string(c.resources.limits['gpuslice.io/memory-gib'])).asInteger()).sum()]
        + object.spec.?initContainers.orValue([]).filter(c, c.?resources.?limits[?'gpuslice.io/memory-gib'].hasValue())
        .map(c, quantity(string(c.resources.limits['gpuslice.io/memory-gib'])).asInteger())).max()
    - name: class
      expression: object.spec.?priorityClassName.orValue('')
    - name: covered
      expression: >-
        (params.spec.?scopes.orValue([]).map(s, dyn({'scopeName': string(s), 'operator': 'Exists'}))
        + params.spec.?scopeSelector.?matchExpressions.orValue([]).map(s, dyn(s))).all(s,
        s.scopeName == 'Terminating' ? has(object.spec.activeDeadlineSeconds) :
        s.scopeName == 'NotTerminating' ? !has(object.spec.activeDeadlineSeconds) :
        s.scopeName != 'PriorityClass' ||
        (has(s.values) ? variables.class in s.values : variables.class != '') == (s.operator in ['In', 'Exists']))
  validations:
    - expression: variables.grown + variables.claimed == 0 || !variables.covered || variables.asked <= variables.left
      reason: Forbidden
      messageExpression: >-
        'exceeded quota: ' + params.metadata.name + ' has ' + string(variables.left < 0 ? 0 : variables.left)
        + ' GiB left, and the pod asks for ' + string(variables.asked) + '. Growth takes '
        + string(variables.grown) + ': lower the target-memory or max-memory of other pods'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuslice-plugin
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  policyName: gpuslice-plugin
  validationActions:
  - Deny
---
# An Eviction doesn't name a node, so the next policy looks at every pod of the namespace. This one
# has the plugin label its Evictions, so that nobody else's pay for that.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuslice-label
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  policyName: gpuslice-label
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuslice-eviction
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  matchResources:
    objectSelector:
      matchLabels:
        gpuslice.io/eviction: "true"
  paramRef:
    parameterNotFoundAction: Deny
    selector: {}
  policyName: gpuslice-eviction
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuslice-mistakes
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  policyName: gpuslice-mistakes
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuslice-quota
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: gpuslice
    app.kubernetes.io/name: gpuslice
    app.kubernetes.io/version: 0.1.0
spec:
  paramRef:
    parameterNotFoundAction: Allow
    selector: {}
  policyName: gpuslice-quota
  validationActions:
  - Deny
