#!/usr/bin/env bash
# Runs a standalone Flink cluster, Beam's job server and a pool of Python workers, on loopback and without Docker,
# until it is interrupted. Needs Java 17, Maven, and a Python that has tu-drift.
set -euo pipefail

usage="Usage: $0 [--dir DIR] [--task-managers 1] [--slots 2] [--ports REST,RPC,JOB,POOL] [--fetch-only]"
fail() { echo "$1" >&2; exit 2; }

here=$(cd "$(dirname "$0")" && pwd)
flink_version=${FLINK_VERSION:-1.20.3}
runner_version=${BEAM_RUNNER_VERSION:-2.77.0}
python=${PYTHON:-$here/../../.venv/bin/python}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tu-drift
flink=$cache/flink-$flink_version
runner=$cache/beam-runner-$runner_version-flink-${flink_version%.*}
dir=$cache/flink-cluster managers=1 slots=2 ports=8081,6123,8099,50000 fetch_only=''
while (($#)); do
  case $1 in
    --dir) dir=${2:?$usage}; shift ;;
    --task-managers) managers=${2:?$usage}; shift ;;
    --slots) slots=${2:?$usage}; shift ;;
    --ports) ports=${2:?$usage}; shift ;;
    --fetch-only) fetch_only=yes ;;
    -h | --help) echo "$usage"; exit ;;
    *) fail "$usage" ;;
  esac
  shift
done
[[ $managers,$slots,$ports =~ ^([0-9]+,){5}[0-9]+$ ]] || fail "$usage"
IFS=, read -r rest_port rpc_port job_port pool_port <<<"$ports"
command -v java >/dev/null || fail "Flink needs Java 17. On Debian: apt-get install default-jre-headless"
python=$(command -v "$python") || fail "There is no Python with tu-drift. Run \`make install\`, or set PYTHON."
mkdir -p "$cache"

# Flink's makers publish its scripts and its jars as two Python packages.
if [[ ! -d $flink ]]; then
  echo "Fetching Flink $flink_version into $flink" >&2
  draft=$(mktemp -d "$flink.XXXXXX")
  "$python" -m pip install --quiet --no-deps --no-compile --target "$draft/scripts" "apache-flink==$flink_version"
  "$python" -m pip download --quiet --no-deps --dest "$draft" "apache-flink-libraries==$flink_version"
  tar -xzf "$draft"/apache*libraries*.tar.gz -C "$draft" --strip-components 1
  cp -r "$draft"/scripts/pyflink/{bin,conf} "$draft/deps"
  rm -f "$draft"/deps/lib/flink-{table,scala,cep}*
  mv "$draft/deps" "$flink"
  rm -rf "$draft"
fi
if [[ ! -d $runner ]]; then
  command -v mvn >/dev/null || fail "Beam's jars are fetched with Maven. On Debian: apt-get install maven"
  echo "Fetching Beam's runner $runner_version into $runner" >&2
  draft=$(mktemp -d "$runner.XXXXXX")
  mvn --batch-mode --quiet --file "$here/pom.xml" dependency:copy-dependencies -DoutputDirectory="$draft" \
    -Dflink.series="${flink_version%.*}" -Drunner.version="$runner_version" \
    -DexcludeGroupIds=org.apache.flink,org.slf4j,com.esotericsoftware,org.objenesis >&2 ||
    { rm -rf "$draft"; fail "Maven could not fetch it. BEAM_RUNNER_VERSION and FLINK_VERSION choose another."; }
  mv "$draft" "$runner"
fi
[[ -z $fetch_only ]] || exit 0

mkdir -p "$dir"/{conf,log,tmp}
dir=$(cd "$dir" && pwd)
rm -f "$dir"/{ready,*.pid}
cp "$flink"/conf/log4j*.properties "$dir/conf"
read -ra opens <<<"$(grep -m1 -o -- '--add-.*' "$flink/conf/config.yaml")"
cat >"$dir/conf/config.yaml" <<END
env.java.opts.all: ${opens[*]} -XX:+UseSerialGC -XX:TieredStopAtLevel=${JAVA_TIER:-4} -Djava.net.preferIPv4Stack=true
jobmanager.rpc.address: localhost
jobmanager.rpc.port: $rpc_port
jobmanager.bind-host: localhost
jobmanager.memory.process.size: 1200m
taskmanager.host: localhost
taskmanager.bind-host: localhost
taskmanager.memory.process.size: 2500m
taskmanager.memory.managed.fraction: 0.2
taskmanager.memory.task.off-heap.size: 256m
taskmanager.memory.jvm-metaspace.size: 512m
taskmanager.numberOfTaskSlots: $slots
rest.address: localhost
rest.bind-address: localhost
rest.port: $rest_port
parallelism.default: $((managers * slots))
io.tmp.dirs: "$dir/tmp"
state.checkpoints.dir: "file://$dir/checkpoints"
state.savepoints.dir: "file://$dir/savepoints"
execution.checkpointing.externalized-checkpoint-retention: RETAIN_ON_CANCELLATION
restart-strategy.type: exponential-delay
restart-strategy.exponential-delay.max-backoff: 30 s
restart-strategy.exponential-delay.attempts-before-reset-backoff: ${FLINK_RESTARTS:-2147483647}
heartbeat.interval: 2000
heartbeat.timeout: 30000
metrics.fetcher.update-interval: 1000
END
export FLINK_HOME=$flink FLINK_CONF_DIR=$dir/conf FLINK_LOG_DIR=$dir/log FLINK_PID_DIR=$dir/tmp
PATH=$(dirname "$python"):$PATH  # The pool starts its workers as `python`.

# Each part gets a process group, so that stopping it also stops what it has started.
set -m
declare -A pids
start() {
  "${@:2}" </dev/null >>"$dir/log/$1.out" 2>&1 &
  pids[$1]=$!
  echo $! >"$dir/$1.pid"
}
stop_all() { for pid in "${pids[@]}"; do kill -KILL -- "-$pid" 2>/dev/null || true; done; }
trap stop_all EXIT
trap 'exit 0' INT TERM

start jobmanager bash "$flink/bin/jobmanager.sh" start-foreground
start workers "$python" "$here/worker_pool.py" "$pool_port"
start jobserver java -Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true "${opens[@]}" \
  -Dlog4j.configurationFile="$dir/conf/log4j-console.properties" -Dlog.file="$dir/log/jobserver.log" \
  -cp "$flink/lib/*:$runner/*" org.apache.beam.runners.flink.FlinkJobServerDriver \
  --flink-master "localhost:$rest_port" --flink-conf-dir "$dir/conf" --job-host localhost --job-port "$job_port" \
  --artifact-port 0 --expansion-port -1 --artifacts-dir "$dir/tmp/artifacts"

alive() { kill -0 "${pids[$1]:-}" 2>/dev/null; }
listening() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }
while true; do
  for part in jobmanager jobserver workers; do alive $part || fail "The $part has ended. See $dir/log/$part.out"; done
  # A task manager that dies is replaced, as it would be on any managed cluster.
  for ((number = 1; number <= managers; number++)); do
    alive "taskmanager-$number" || start "taskmanager-$number" bash "$flink/bin/taskmanager.sh" start-foreground
  done
  if [[ ! -e $dir/ready ]] && listening "$rest_port" && listening "$job_port" && listening "$pool_port"; then
    echo "Flink is at http://localhost:$rest_port. Add these flags to \`tu reference\` or \`tu monitor\`:"
    echo "--runner PortableRunner --job_endpoint localhost:$job_port" \
      "--environment_type EXTERNAL --environment_config localhost:$pool_port" | tee "$dir/ready"
  fi
  sleep 1 &
  wait $!
done
