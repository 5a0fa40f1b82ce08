<?xml version="1.0" encoding="UTF-8"?>
<!-- Beam's Flink runner, which holds the job server. cluster.sh fetches it with its dependencies. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>tu-drift</groupId>
  <artifactId>beam-job-server</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.beam</groupId>
      <artifactId>beam-runners-flink-${flink.series}</artifactId>
      <version>${runner.version}</version>
    </dependency>
  </dependencies>
</project>
