# Shares jobs between lanes. The script that sources this defines `run_job JOB LANE` and `needs_of JOB`.

is_among() { [[ $1 != *" "* && " ${*:2} " == *" $1 "* ]]; }

# Adds to the queue all that a job needs.
enqueue_needs() {
  local need
  for need in $(needs_of "$1"); do
    enqueue_needs "$need"
    is_among "$need" "${queue[@]}" || queue+=("$need")
  done
}

# Prints `ready`, `waiting`, or `skipped` if something that the job needs did not pass.
readiness_of() {
  local need readiness=ready
  for need in $(needs_of "$1"); do
    case ${outcomes[$need]-} in
      passed) ;;
      FAILED | skipped) readiness=skipped && break ;;
      *) readiness=waiting ;;
    esac
  done
  echo "$readiness"
}

start_job() {
  local lane=0
  while is_among "$lane" "${lanes_taken[@]}"; do lane=$((lane + 1)); done
  lanes_taken[$1]=$lane
  outcomes[$1]=running
  starts[$1]=$SECONDS
  # Beside other jobs, its output is held back so that it stays in one piece.
  if [[ $is_live == true ]]; then (run_job "$1" "$lane" 2>&1 | tee "$logs/$1.log") & else run_job "$1" "$lane" &>"$logs/$1.log" & fi
  running[$!]=$1
}

start_what_is_ready() {
  local job
  for job in "${queue[@]}"; do
    [[ -z ${outcomes[$job]-} ]] || continue
    case $(readiness_of "$job") in
      skipped) outcomes[$job]=skipped ;;
      ready) if [[ ${#running[@]} -lt $lanes ]]; then start_job "$job"; fi ;;
    esac
  done
}

# Polls, since `wait -n` misses a job that ended before it was called.
collect_what_has_ended() {
  local pid job has_collected=false
  until $has_collected; do
    sleep 0.2
    for pid in "${!running[@]}"; do
      if kill -0 "$pid" 2>/dev/null; then continue; fi
      job=${running[$pid]} has_collected=true
      unset "running[$pid]" "lanes_taken[$job]"
      if wait "$pid"; then outcomes[$job]=passed; else outcomes[$job]=FAILED; fi
      seconds[$job]=$((SECONDS - starts[$job]))
      if [[ $is_live == false ]]; then echo "==== $job ${outcomes[$job]} ====" && cat "$logs/$job.log"; fi
    done
  done
}

# Failures come last, as a log may be kept only in part.
summarize() {
  local job failed=()
  printf '\n%-24s %8s %8s\n' job "start s" "took s"
  for job in "${queue[@]}"; do
    printf '%-24s %8s %8s  %s\n' "$job" "${starts[$job]--}" "${seconds[$job]--}" "${outcomes[$job]}"
    if [[ ${outcomes[$job]} == FAILED ]]; then failed+=("$job"); fi
  done
  echo "In all: $SECONDS s"
  [[ ${#failed[@]} -gt 0 ]] || return 0
  if [[ $is_live == false ]]; then
    for job in "${failed[@]}"; do echo "==== The end of $job ====" && tail -n $((120 / ${#failed[@]} + 10)) "$logs/$job.log"; done
  fi
  echo "Failed: ${failed[*]}"
  return 1
}

# run_queue FOLDER_FOR_LOGS LANES JOB...: a free lane takes the first job that is ready. What others need goes first.
run_queue() {
  local logs=$1 lanes=$2 is_live=false job queue=()
  local -A outcomes=() starts=() seconds=() running=() lanes_taken=()
  shift 2
  if [[ $# -eq 1 ]]; then is_live=true lanes=1; fi
  for job in "$@"; do enqueue_needs "$job"; done
  for job in "$@"; do is_among "$job" "${queue[@]}" || queue+=("$job"); done

  # Each job is a process group, so that a signal can be passed on to all of it.
  set -m
  trap 'for pid in $(jobs -p); do kill -- "-$pid" || true; done; wait; exit 130' INT TERM
  exec </dev/null
  start_what_is_ready
  while [[ ${#running[@]} -gt 0 ]]; do
    collect_what_has_ended
    start_what_is_ready
  done
  summarize
}
