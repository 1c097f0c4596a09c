#!/usr/bin/env bash
# Manage a local Flink cluster on Linux: a job manager, two task managers and a pool of Python workers.
#   cluster.sh start            install missing dependencies and start the cluster. Requires Java 25, Maven and iproute2.
#   cluster.sh run COMMAND...   run `facetracks COMMAND...` on the cluster
#   cluster.sh exec PROGRAM...  run a program in the cluster's network namespace, such as a server that a job reads
#   cluster.sh stop             stop the cluster
# Beam's Java side listens on every interface, without authentication, and has no option to change that. The cluster
# therefore runs in a network namespace that has only a loopback interface.
set -euo pipefail
beam_version=2.77.0 # the job server and the Python workers must use the same version
flink_version=2.1.3
script_directory=$(cd "$(dirname "$0")" && pwd)
repository_root=$(dirname "$(dirname "$script_directory")")
install_directory=$repository_root/build/flink
state_directory=${FLINK_STATE:-$install_directory/cluster}
export PATH=$install_directory/venv/bin:$PATH:/usr/sbin
export FLINK_CONF_DIR=$state_directory FLINK_LOG_DIR=$state_directory FLINK_PID_DIR=$state_directory

install_dependencies() {
    local checksum
    checksum=$(cat "$repository_root/pyproject.toml" "$script_directory/pom.xml" | cksum)
    local expected_stamp="$repository_root $beam_version $flink_version $checksum"
    [[ -f $install_directory/installed && $(<"$install_directory/installed") == "$expected_stamp" ]] && return
    "$repository_root/scripts/setup.sh" sample
    echo "Installing Flink $flink_version and Beam $beam_version into $install_directory ..." >&2
    rm -rf "$install_directory"/{venv,pypi}
    "$repository_root/.venv/bin/python" -m venv --without-pip "$install_directory/venv"
    local pip=("$repository_root/.venv/bin/uv" pip install --quiet --python "$install_directory/venv/bin/python")
    "${pip[@]}" --compile-bytecode --editable "$repository_root[s3]" "apache-beam==$beam_version"
    # Flink has no wheel for this Python version, but only its scripts and jars are used.
    "${pip[@]}" --no-deps --target "$install_directory/pypi" --python-version 3.12 \
        "apache-flink==$flink_version" "apache-flink-libraries==$flink_version"
    cp "$script_directory/pom.xml" "$install_directory"
    mvn --quiet --batch-mode --file "$install_directory/pom.xml" package "-Dbeam=$beam_version"
    echo "$expected_stamp" >"$install_directory/installed"
}

# start_service NAME COMMAND...: run COMMAND in a new process group, so that `stop_cluster` also kills its children.
start_service() {
    (set -m; "${@:2}" </dev/null &>"$state_directory/$1.out" & echo $! >"$state_directory/$1.group")
}

# is_running PID_FILE: also check the command line, since another process can have the same PID after a reboot.
is_running() {
    [[ -f $1 && $(ps -ww -o args= -p "$(<"$1")") == *"$install_directory"* ]]
}

stop_cluster() {
    for file in "$state_directory"/*.group; do
        if is_running "$file"; then kill -KILL -- "-$(<"$file")"; fi
    done
    rm -rf "$state_directory"/*.group "$state_directory/tmp"
}

find_namespace() {
    is_running "$state_directory/network.group" ||
        { echo "The cluster is not running. Start it with: $0 start" >&2 && exit 1; }
    in_namespace=(nsenter --preserve-credentials --user --net --target "$(<"$state_directory/network.group")")
}

start_cluster() {
    install_dependencies
    stop_cluster
    mkdir -p "$state_directory/tmp"
    cp "$install_directory"/pypi/pyflink/conf/log4j*.properties "$state_directory"
    # Without FLINK_ENV_JAVA_OPTS, Flink adds a security manager option, which Java 25 rejects.
    local module_options
    module_options=$(grep -o -- '--add-exports.*' "$install_directory/pypi/pyflink/conf/config.yaml")
    export FLINK_ENV_JAVA_OPTS="$module_options -XX:TieredStopAtLevel=1"
    cat >"$state_directory/config.yaml" <<END
jobmanager: {scheduler: adaptive, bind-host: 127.0.0.1, rpc: {address: 127.0.0.1, port: 6123}, memory.process.size: 1600m}
taskmanager: {bind-host: 127.0.0.1, host: 127.0.0.1, numberOfTaskSlots: 1, memory.process.size: 1728m}
rest: {bind-address: 127.0.0.1, address: 127.0.0.1, port: 8081}
restart-strategy: {type: fixed-delay, fixed-delay: {attempts: 10, delay: 2 s}}
heartbeat: {interval: 2000, timeout: 30000}
io.tmp.dirs: "$state_directory/tmp"
END
    start_service network unshare --user --map-root-user --net \
        bash -c 'ip link set lo up && touch "$0" && exec -a "$1" sleep infinity' \
        "$state_directory/tmp/ready" "$install_directory"
    for _ in {1..50}; do [[ -f $state_directory/tmp/ready ]] || sleep 0.1; done
    [[ -f $state_directory/tmp/ready ]] || { cat "$state_directory/network.out" >&2 && return 1; }
    find_namespace
    local flink_scripts=$install_directory/pypi/pyflink/bin
    start_service jobmanager "${in_namespace[@]}" bash "$flink_scripts/jobmanager.sh" start-foreground
    start_service taskmanager1 "${in_namespace[@]}" bash "$flink_scripts/taskmanager.sh" start-foreground
    start_service taskmanager2 "${in_namespace[@]}" bash "$flink_scripts/taskmanager.sh" start-foreground
    start_service workers "${in_namespace[@]}" "$install_directory/venv/bin/python" "$script_directory/workers.py" 50000
    for _ in {1..120}; do
        if "${in_namespace[@]}" bash -c ': </dev/tcp/127.0.0.1/50000 && curl -s --noproxy "*" 127.0.0.1:8081/overview' 2>&1 |
            grep -q '"slots-total":2'; then
            echo "Flink is running. Its logs are in $state_directory" && return
        fi
        sleep 1
    done
    stop_cluster
    echo "Flink did not start within 120 s: see $state_directory/*.out" >&2
    return 1
}

case ${1:-} in
    start) start_cluster ;;
    stop) stop_cluster ;;
    exec) find_namespace && exec "${in_namespace[@]}" "${@:2}" ;;
    run) exec "$0" exec facetracks "${@:2}" --runner=FlinkRunner --flink_master=127.0.0.1:8081 \
        --flink_job_server_jar="$install_directory/target/job-server.jar" \
        --environment_type=EXTERNAL --environment_config=127.0.0.1:50000 ;;
    *) sed -n '2,6s/^# //p' "$0" >&2 && exit 2 ;;
esac
