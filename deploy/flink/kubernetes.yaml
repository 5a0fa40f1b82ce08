# A session cluster for Flink's Kubernetes operator, with a pool of Python workers beside each task manager.
#
# It needs the image of deploy/Dockerfile in your registry (change `tu-drift:0.3.0` to its name), and a ReadWriteMany
# claim `tu-drift-data`. Run the `jobserver` and `monitor` of deploy/compose.yaml as pods that mount the same claim at
# /data, and give the job server --flink-master=tu-drift-rest:8081. The monitor's pod only launches the job, and is
# refused while an earlier job still runs. So make it a Job that is run again whenever Flink's job has stopped.
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata:
  name: tu-drift
spec:
  image: flink:1.20.3-java17
  flinkVersion: v1_20
  serviceAccount: flink
  flinkConfiguration:
    taskmanager.numberOfTaskSlots: "2"
    taskmanager.memory.managed.fraction: "0.2"
    taskmanager.memory.task.off-heap.size: 256m
    taskmanager.memory.jvm-metaspace.size: 512m
    state.checkpoints.dir: file:///data/flink/checkpoints
    state.savepoints.dir: file:///data/flink/savepoints
    restart-strategy.type: exponential-delay
    high-availability.type: kubernetes
    high-availability.storageDir: file:///data/flink/recovery
  podTemplate:
    spec:
      securityContext:
        fsGroup: 9999 # Flink's group.
      containers:
        - name: flink-main-container
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: tu-drift-data}
  jobManager:
    resource: {cpu: 1, memory: 1600m}
  taskManager:
    resource: {cpu: 1, memory: 2500m}
    # The operator merges this list with the one above by position, so Flink's container comes first in both.
    podTemplate:
      spec:
        containers:
          - name: flink-main-container
          - name: workers
            image: tu-drift:0.3.0
            args: [--worker_pool]
            ports:
              - {name: pool, containerPort: 50000}
            readinessProbe:
              tcpSocket: {port: pool}
            resources:
              requests: {cpu: "2", memory: 3Gi}
            volumeMounts:
              - {name: data, mountPath: /data}
