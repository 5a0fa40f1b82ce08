#!/usr/bin/env bash
# Runs one Kafka broker in the foreground, on loopback, for trials and tests. Needs Java 17 and Maven.
set -euo pipefail

usage="Usage: $0 [--port 9092] [--controller-port PORT+1] [--data DIR] [--sasl USER:PASSWORD] [--tls] [--fetch-only]"
fail() { echo "$1" >&2; exit 2; }

version=${KAFKA_VERSION:-4.4.0}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tu-drift
jars=$cache/kafka-$version
port=9092 controller='' data='' sasl='' tls='' fetch_only=''
while (($#)); do
  case $1 in
    --port) port=${2:?$usage}; shift ;;
    --controller-port) controller=${2:?$usage}; shift ;;
    --data) data=${2:?$usage}; shift ;;
    --sasl) sasl=${2:?$usage}; shift ;;
    --tls) tls=SSL ;;
    --fetch-only) fetch_only=yes ;;
    -h | --help) echo "$usage"; exit ;;
    *) fail "$usage" ;;
  esac
  shift
done
[[ $port$controller =~ ^[0-9]+$ ]] || fail "A port is a number."
[[ -z $sasl || $sasl =~ ^[[:alnum:]_]+:[^\"\\]+$ ]] || fail "Write --sasl USER:PASSWORD, without quotes or backslashes."
controller=${controller:-$((port + 1))}
data=${data:-$cache/kafka-data-$port}
command -v java >/dev/null || fail "Kafka needs Java 17 or later. On Debian: apt-get install default-jre-headless"

if [[ ! -d $jars ]]; then
  command -v mvn >/dev/null || fail "Kafka's jars are fetched with Maven. On Debian: apt-get install maven"
  echo "Fetching Kafka $version into $jars" >&2
  mkdir -p "$cache"
  draft=$(mktemp -d "$jars.XXXXXX")
  mvn --batch-mode --quiet --file "$(dirname "$0")/pom.xml" dependency:copy-dependencies \
    -Dkafka.version="$version" -DoutputDirectory="$draft" >&2 ||
    { rm -rf "$draft"; fail "Maven could not fetch Kafka $version. KAFKA_VERSION chooses another."; }
  if [[ -d $jars ]]; then rm -rf "$draft"; else mv "$draft" "$jars"; fi
fi
[[ -z $fetch_only ]] || exit 0

mkdir -p "$data"
data=$(cd "$data" && pwd)
settings=$data/server.properties
umask 077
cat >"$settings" <<END
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$controller
controller.listener.names=CONTROLLER
inter.broker.listener.name=CLIENT
listeners=CLIENT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller
advertised.listeners=CLIENT://127.0.0.1:$port
listener.security.protocol.map=CLIENT:${sasl:+SASL_}${tls:-PLAINTEXT},CONTROLLER:PLAINTEXT
log.dirs=$data/log
message.max.bytes=33554432
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=8388608
# After a kill, the broker cannot register again until its old session has run out.
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
END
if [[ -n $sasl ]]; then
  user=${sasl%%:*} password=${sasl#*:}
  cat >>"$settings" <<END
sasl.enabled.mechanisms=PLAIN
sasl.mechanism.inter.broker.protocol=PLAIN
listener.name.client.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
username="$user" password="$password" user_$user="$password";
END
fi
if [[ -n $tls ]]; then
  if [[ ! -f $data/broker.pem ]]; then  # A private authority, whose certificate clients find in ca.pem.
    request=(openssl req -x509 -newkey rsa:2048 -nodes -days 365)
    "${request[@]}" -subj /CN=trial-authority -keyout "$data/ca.key" -out "$data/ca.pem" 2>/dev/null
    "${request[@]}" -subj /CN=broker -CA "$data/ca.pem" -CAkey "$data/ca.key" -keyout - -out - \
      -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE >"$data/broker.pem" 2>/dev/null
  fi
  cat >>"$settings" <<END
ssl.keystore.type=PEM
ssl.keystore.location=$data/broker.pem
ssl.truststore.type=PEM
ssl.truststore.location=$data/ca.pem
END
fi

java=(java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp "$jars/*")
if [[ ! -f $data/log/meta.properties ]]; then
  "${java[@]}" kafka.tools.StorageTool format --cluster-id dHUtZHJpZnQtYnJva2VyMQ --config "$settings" >&2
fi
echo "Starting Kafka on 127.0.0.1:$port, with its data in $data" >&2
exec "${java[@]}" kafka.Kafka "$settings"
