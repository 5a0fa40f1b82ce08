# The demo's model, watched on Flink: Kafka in, alerts and flags out to Kafka, scores to a volume.
#   docker compose --file deploy/compose.yaml up --build
#   docker compose --file deploy/compose.yaml exec monitor tu alerts kafka://kafka:19092/alerts --follow --text
# `tu report /data/runs` covers every start.
# Flink's pages are at http://localhost:8081, and Kafka is at localhost:9092. Nothing here has a password.
name: tu-drift

x-tu-drift: &tu-drift
  image: tu-drift:0.3.0
  platform: linux/amd64
  pull_policy: never
  volumes: &data
    - data:/data

x-flink: &flink
  image: flink:1.20.3-java17
  volumes: *data
  environment:
    FLINK_PROPERTIES: |
      jobmanager.rpc.address: jobmanager
      taskmanager.numberOfTaskSlots: 2
      taskmanager.memory.process.size: 2500m
      taskmanager.memory.managed.fraction: 0.2
      taskmanager.memory.task.off-heap.size: 256m
      taskmanager.memory.jvm-metaspace.size: 512m
      state.checkpoints.dir: file:///data/flink/checkpoints
      state.savepoints.dir: file:///data/flink/savepoints
      restart-strategy.type: exponential-delay

x-patience: &patience
  interval: 5s
  timeout: 30s
  retries: 30

services:
  # Makes the model and its reference once, and a folder that Flink's user can write to.
  demo:
    <<: *tu-drift
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    entrypoint: [sh, -c]
    command:
      - install -d -o 9999 -g 9999 /data/flink && { test -e /data/demo/report.html || tu demo --output /data/demo; }

  kafka:
    image: apache/kafka:4.1.1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      <<: *patience
      test: >-
        test -e /tmp/ready || { for topic in records alerts flags; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic $$topic
        || exit 1; done; touch /tmp/ready; }

  jobmanager:
    <<: *flink
    command: [jobmanager]
    ports: ["127.0.0.1:8081:8081"]
    depends_on:
      demo: {condition: service_completed_successfully}
    healthcheck:
      <<: *patience
      test: [CMD, bash, -c, ": </dev/tcp/jobmanager/8081"]

  taskmanager:
    <<: *flink
    command: [taskmanager]
    depends_on:
      jobmanager: {condition: service_healthy}

  # A worker reaches its task manager at localhost, so the two share a network.
  workers:
    <<: *tu-drift
    command: [--worker_pool]
    network_mode: service:taskmanager
    depends_on: [taskmanager]

  jobserver:
    image: apache/beam_flink1.20_job_server:2.78.0
    platform: linux/amd64
    # The task manager reads a job's artifacts from where the job server has put them.
    command: ["--flink-master=jobmanager:8081", --job-host=jobserver, --artifacts-dir=/data/artifacts]
    volumes: *data
    depends_on:
      jobmanager: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, bash, -c, ": </dev/tcp/jobserver/8099"]

  monitor:
    <<: *tu-drift
    # Each start writes a folder of its own, and takes over the offsets and the alarms from the last one.
    entrypoint: [sh, -c, 'exec tu "$$@" --output="$$RUNS/$$(date -u +%Y-%m-%dT%H%M%SZ)" --state-in="$$RUNS"', sh]
    environment: {RUNS: /data/runs}
    command:
      - monitor
      - --model=/data/demo/model
      - --reference=/data/demo/reference
      - --input=kafka://kafka:19092/records
      - --alerts=kafka://kafka:19092/alerts
      - --flags=kafka://kafka:19092/flags
      - --window=3h
      - --follow
      - --runner=PortableRunner
      - --job_endpoint=jobserver:8099
      - --environment_type=EXTERNAL
      - --environment_config=localhost:50000
      - --parallelism=2
    depends_on:
      kafka: {condition: service_healthy}
      jobserver: {condition: service_healthy}
      workers: {condition: service_started}

  # Plays the demo's week in four minutes, and goes on where it stopped. A column breaks after three minutes.
  producer:
    <<: *tu-drift
    entrypoint: [python, -c]
    command:
      - |
        import json, time
        import confluent_kafka, pyarrow.parquet

        broker = {"bootstrap.servers": "kafka:19092"}
        consumer = confluent_kafka.Consumer(broker | {"group.id": "producer"})
        _, sent = consumer.get_watermark_offsets(confluent_kafka.TopicPartition("records", 0), timeout=60)
        producer = confluent_kafka.Producer(broker)
        for row in pyarrow.parquet.read_table("/data/demo/stream.parquet").to_pylist()[sent:]:
            producer.produce("records", json.dumps(row, default=str), partition=0)
            producer.poll(0)
            time.sleep(0.02)
        producer.flush()
    depends_on:
      kafka: {condition: service_healthy}
      demo: {condition: service_completed_successfully}

volumes:
  data:
  kafka:
