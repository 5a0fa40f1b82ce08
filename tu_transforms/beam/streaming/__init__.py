"""The streaming monitor on a cluster: Flink or Dataflow."""
