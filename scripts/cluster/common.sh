# The test cluster's layout. No host has a default route.
#   10.99.0.1      the control plane, and its DNS, which asks 127.0.0.53 there for names under `test`
#   10.99.0.9      leads to the control plane's loopback, where the tests start PostgreSQL and the bucket
#   11.0.0.0/24    also the control plane: the addresses of the tests' decoys, which the gate takes for public
#   10.99.0.1N     node-N, behind a link of that name. Its pods are in 10.244.N.0/24
#   10.96.0.0/16   Services, which the control plane reaches through node-1
# $CLUSTER_DIR has `logs`, and for each node a folder with its `var-lib` and the `pid` of its first process.
readonly control_ip=10.99.0.1 loopback_ip=10.99.0.9 decoy_range=11.0.0.0/24
readonly pod_range=10.244.0.0/16 service_range=10.96.0.0/16 node_numbers=(1 2)

# Prints the cluster's group in each hierarchy. They lie within the caller's own.
cluster_cgroups() {
  local controllers path
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    if [[ -d /sys/fs/cgroup/${controllers:=unified} ]]; then
      echo "/sys/fs/cgroup/$controllers${path%/}/${CLUSTER_DIR##*/}"
    fi
  done </proc/self/cgroup
}

# join_cgroup FOLDER: makes the group, with any parent, and moves this process there.
join_cgroup() {
  make_cgroup "$1"
  echo "$BASHPID" >"$1/cgroup.procs"
}

make_cgroup() {
  [[ ! -d $1 ]] || return 0
  make_cgroup "${1%/*}"
  mkdir -p "$1"
  if [[ -e $1/cpuset.cpus ]]; then
    for file in cpuset.cpus cpuset.mems; do cat "${1%/*}/$file" >"$1/$file"; done
  fi
}

# daemon LOG_NAME COMMAND...
daemon() {
  env -i PATH="$PATH" HOME="$CLUSTER_DIR" "${@:2}" &>"$CLUSTER_DIR/logs/$1.log" </dev/null &
  daemons+=($!)
}
daemons=()

# await WHAT COMMAND...
await() {
  local deadline=$((SECONDS + 300)) pid
  until "${@:2}" &>/dev/null; do
    for pid in "${daemons[@]}"; do [[ -e /proc/$pid ]] || deadline=0; done
    if ((SECONDS >= deadline)); then
      tail -n 15 "$CLUSTER_DIR"/logs/*.log >&2
      echo "Gave up waiting for $1." >&2
      exit 1
    fi
    sleep 0.5
  done
}
