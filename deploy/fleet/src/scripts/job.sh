# shellcheck shell=bash disable=SC2154

note() {
    printf 'otela-fleet: %s\n' "$*" >&2
}

# The comment is how otela-fleet learns what this job is doing.
report() {
    timeout 20 scontrol update "JobId=$SLURM_JOB_ID" "Comment=$comment,phase=$1" ||
        note "could not record that this job is $1"
}

# claim_port VARIABLE FIRST: an engine may bind its port minutes from now, so a free port is also
# locked until the job ends: in /tmp against other users, and at home in case /tmp is private.
# Engines derive further ports from the ones they get, hence the gaps.
claim_port() {
    local port locks shared own
    for ((port = $2; port < $2 + 1000 && port < 65536; port += 10)); do
        locks=("/tmp/otela-port-$HOSTNAME-$port" "$state/ports/$HOSTNAME-$port")
        mkdir -m 755 "${locks[0]}" 2>/dev/null || true
        [[ -d ${locks[0]} && -r ${locks[0]} ]] || continue
        exec {shared}<"${locks[0]}" {own}>>"${locks[1]}"
        if ! is_locked "$shared" && ! is_locked "$own" && ! port_in_use "$port"; then
            printf -v "$1" %s "$port"
            return
        fi
        exec {shared}<&- {own}>&-
    done
    fail "otela-fleet: no free port from $2 upwards on $HOSTNAME"
}

# Takes the lock if it is free. A file system without locks counts as unlocked.
is_locked() {
    local status=0
    flock -n -E 75 "$1" 2>/dev/null || status=$?
    ((status == 75))
}

# in_background VARIABLE COMMAND...: in a process group of its own, so that all of it can be ended.
in_background() {
    set -m
    "${@:2}" </dev/null &
    printf -v "$1" %s "$!"
    set +m
}

# Passes on those of the names that are in the environment. Others are this shell's own, like UID.
forward() {
    local name
    for name; do
        if [[ -n ${!name-} ]] && printenv "$name" >/dev/null; then
            pass "$name" "${!name}"
        fi
    done
}

run_engine() {
    local file
    engine_environment
    for file in "$bundle"/secrets*.sh; do
        # shellcheck source=/dev/null
        [[ ! -e $file ]] || source "$file"
    done
    # Only the first node gets requests, and only it has the job's folder. When a grace time
    # begins, SLURM sends TERM to each process of a step, so an engine in one has that blocked.
    exec_engine /bin/sh -c 'export NODE_RANK="${SLURM_NODEID:-0}"
        if [ "$NODE_RANK" != 0 ]; then
            SGLANG_KEY_FLAGS=
            SERVICE_SOCKET=${SERVICE_SOCKET:+$(mktemp -d)/engine.sock}
        fi
        shield="env --block-signal=TERM"
        [ "$2" = true ] && $shield true 2>/dev/null || shield=
        command -v bash >/dev/null && exec $shield bash -c "$1"
        exec $shield sh -c "$1"' sh "$cmd" "$is_in_step"
}

exec_on_each_node() {
    # SLURM exports this node's name, and bash on the others would believe it.
    unset HOSTNAME
    exec srun --nodes="$NNODES" --ntasks="$NNODES" --ntasks-per-node=1 --kill-on-bad-exit=1 \
        --export=ALL ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} "$@"
}

run_node() {
    umask 077
    forget_node_settings
    # As flags, these labels would replace those in worker.settings.
    printf 'labels.%s: "%s"\n' fleet_cluster "$cluster" fleet_job "$SLURM_JOB_ID" |
        cat "$bundle/node.yaml" - >"$job_dir/node/cfg.yaml"
    # Only ever turned on here, so that it cannot undo the same key in worker.settings.
    [[ $require_signed_binary == false ]] || export OF_SECURITY_REQUIRE_SIGNED_BINARY=true
    [[ $makes_key == false ]] || export OF_SERVICE_API_KEY=$SERVICE_API_KEY
    export OF_BOOTSTRAP_SOURCES=$bootstraps
    [[ ! -s $bundle/ca.pem ]] || export SSL_CERT_FILE=$bundle/ca.pem
    exec_node "$binary" "$job_dir/node" --seed 0 --port "$node_port" --tcpport 0 --udpport 0 \
        --service.name llm "${engine_flags[@]}" --set "service.user=$UID" \
        --service.health_path "$health_path" --set "shutdown.drain_timeout=${drain_seconds}s"
}

# At the time limit SLURM signals every process at once, which cuts open streams. So the job leaves
# a little earlier. It asks again when that moment comes, in case the limit has been raised.
is_out_of_time() {
    local now start end lead
    printf -v now '%(%s)T' -1
    ((now >= leave_at)) || return 1
    read -r start end < <(SLURM_TIME_FORMAT=%s timeout 20 squeue -h -j "$SLURM_JOB_ID" -o '%S %e')
    # Some compute nodes cannot ask the controller. A recent SLURM also says it here.
    [[ -n $end ]] || start=${SLURM_JOB_START_TIME-} end=${SLURM_JOB_END_TIME-}
    if [[ $start:$end =~ ^[0-9]+:[0-9]+$ ]]; then
        lead=$(((end - start) / 4))
        leave_at=$((end - (lead < drain_seconds ? lead : drain_seconds)))
    else
        leave_at=$((now + 60))
    fi
    ((now >= leave_at))
}

# check WHAT PID: ends the job, with that process's status, if it has ended.
check() {
    local status=0
    if [[ -n $2 ]] && ! alive "$2"; then
        wait "$2" || status=$?
        note "$1 exited with status $status"
        exit $((status == 0 ? 1 : status))
    fi
}

# ask_node PATH: until the node has bound its port, another account may be the one that answers.
ask_node() {
    holds_port "$node_port" && ask 127.0.0.1 "$node_port" "$1" "$(<"$job_dir/node/admin-token")"
}

# The node checks the engine, since it can reach a socket and knows whose the port is.
supervise() {
    local healthy_at=$SECONDS ready_checks=0 next_check=0 pause=0 leave_at=0
    until is_out_of_time; do
        check "the engine" "$engine"
        # The node also watches the time limit, and may be the first to leave.
        if ((pause > 0)) && ! alive "$node" && wait "$node"; then
            note "the otela node has left"
            return
        fi
        check "the otela node" "$node"
        check "the proxy tunnel" "$tunnel"
        check "the HTTP proxy" "$http_proxy_pid"
        if ((SECONDS < next_check)); then
            :
        elif [[ $(ask_node /v1/self) == *'"service":[{'* ]]; then
            ((pause > 0 || ready_checks > 0)) || refuse_open_engine
            # A predecessor may be stopped on this word, so the heads get two seconds to hear of us.
            if ((pause == 0)) && ask_node /v1/ready >/dev/null && ((++ready_checks > 2)); then
                note "serving"
                report serving
                pause=30
            fi
            healthy_at=$SECONDS next_check=$((SECONDS + pause))
        elif ((SECONDS - healthy_at >= startup_seconds + pause)); then
            fail "otela-fleet: no healthy answer from $engine_place ($health_path) for" \
                "$startup_seconds s. The command must listen on \$SERVICE_SOCKET or \$SERVICE_PORT;" \
                "if the model is slow to load, raise worker.startup_timeout."
        fi
        sleep 1 &
        wait "$!"
    done
    note "the time limit is near"
}

# The node goes first: it leaves the mesh and finishes its streams while the engine still runs.
finish() {
    local status=$?
    trap '' TERM INT
    set +e
    ((status == 0)) || name_port_taker
    # For `status`, which finds no trace of an ended job in the queue.
    [[ $status == 0 || $role != batch ]] || write_private "$failure" "$SLURM_JOB_ID"
    if [[ -n $node ]]; then
        kill -TERM "$node" 2>/dev/null
        ((status != 0)) || report draining
        end_process "$node" $((drain_seconds + 10))
    fi
    [[ -z $engine ]] || end_process "-$engine" 15
    [[ -z $http_proxy_pid ]] || end_process "-$http_proxy_pid" 2
    [[ -z $tunnel ]] || end_process "-$tunnel" 2
    [[ -z $own_folder ]] || rm -rf "$own_folder"
    [[ $role != batch ]] || rm -rf "$job_dir"
    exit "$status"
}

run_batch() {
    hide_own_logs
    (umask 077 && mkdir -p "$state/ports" "$job_dir/node" && cp "$0" "$job_dir/job.sh")
    cd "$HOME/opentela"
    report loading
    load_modules
    claim_port SERVICE_PORT "$first_service_port"
    claim_port MASTER_PORT 29500
    claim_port node_port "$first_node_port"
    MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
    export SERVICE_PORT MASTER_ADDR MASTER_PORT NNODES=$SLURM_JOB_NUM_NODES NODE_RANK=0
    configure
    guard_engine
    note "job $SLURM_JOB_ID on $HOSTNAME: engine on $engine_place, node on port $node_port"
    [[ -z ${HF_HOME-} ]] || mkdir -p "$HF_HOME"
    open_tunnel
    in_background engine prepare_runtime
    wait "$engine"
    in_background node run_node
    if ((NNODES > 1)) && [[ $runtime != enroot ]]; then
        in_background engine exec_on_each_node bash "$job_dir/job.sh" rank
    else
        in_background engine run_engine
    fi
    supervise
}

# One node's share of a job that has several.
run_rank() {
    # The worker still drains when SLURM sends this. The step is killed once it has.
    trap '' TERM
    NODE_RANK=$SLURM_NODEID
    ((NODE_RANK == 0)) || claim_port SERVICE_PORT "$SERVICE_PORT"
    configure
    ((NODE_RANK == 0)) || open_tunnel
    in_background engine run_engine
    wait "$engine"
    ((NODE_RANK != 0)) || fail "otela-fleet: the engine on the first node has ended"
}

state=$HOME/opentela/fleet
bundle=$state/clusters/$cluster/content-$content
job_dir=$state/clusters/$cluster/job-$SLURM_JOB_ID
failure=$state/clusters/$cluster/failed-$content
role=${1:-batch} engine='' node='' tunnel='' http_proxy_pid='' node_port='' own_folder=''
is_in_step=false
[[ $role == batch && $runtime != enroot ]] || is_in_step=true
trap finish EXIT
trap 'exit 0' TERM INT
case $role in
    batch) run_batch ;;
    rank) run_rank ;;
esac
