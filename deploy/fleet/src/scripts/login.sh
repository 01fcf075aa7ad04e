# shellcheck shell=bash
# The login node's side of a connection. It is sent once; after it, each line is a `request`.

state=$HOME/opentela/fleet

# A login shell has `module` and $SCRATCH, but some profiles drop what sshd put on the PATH.
restore_path() {
    local folder dropped='' IFS=:
    for folder in ${OTELA_SSH_PATH-}; do
        [[ :$PATH: == *:"$folder":* ]] || dropped+=$folder:
    done
    PATH=$dropped$PATH
    unset OTELA_SSH_PATH
}

# request MARK BYTES SCRIPT: runs SCRIPT with the next BYTES of our input, which are consumed
# whatever happens. Prints its output, a line with MARK and its status, its errors, and MARK.
request() {
    local errors
    { errors=$(head -c "$2" | run_request "$3" 2>&1 >&3); } 3>&1
    printf '\n%s %s\n%s\n%s.\n' "$1" "$?" "$errors" "$1"
}

run_request() {
    (
        set -euo pipefail
        # These would hide jobs from us, or make a cancellation miss.
        unset -v SLURM_CLUSTERS "${!SQUEUE_@}" "${!SCANCEL_@}"
        eval "$1"
    ) 3>&-
    local status=$?
    cat >/dev/null
    return "$status"
}

# Runs outside any request, so that the lock lasts until it is released or the connection and the
# commands that it started have all ended.
open_lock() {
    (umask 077 && mkdir -p "$state") && exec 9>>"$state/lock"
}

take_lock() {
    local status=0
    flock -w 2 -E 75 9 || status=$?
    case $status in
        0) echo taken ;;
        75) ;;
        *) fail "cannot lock $state/lock: the home folder must be writable and support flock" ;;
    esac
}

checksum_of() {
    if [[ -f $1 && -x $1 ]]; then
        sha256sum <"$1" | cut -d ' ' -f 1
    fi
}

# install_binary PATH CHECKSUM RUNS_HERE: a rename, so running copies are undisturbed.
install_binary() {
    mkdir -p "$(dirname "$1")"
    partial=$(mktemp "$1.XXXXXX")
    trap 'rm -f "$partial"' EXIT
    cat >"$partial"
    chmod 755 "$partial"
    [[ $(checksum_of "$partial") == "$2" ]] || fail "the upload was damaged; $1 is unchanged"
    if [[ $3 == true ]]; then
        "$partial" version >/dev/null || fail "the binary does not run on $HOSTNAME; $1 is unchanged"
    fi
    keep_replaced "$1" 2>/dev/null || true
    mv -fT "$partial" "$1"
}

# On NFS, a program dies when another machine removes its file's last name. So the three binaries
# that were replaced last keep one, if they are on the home's file system.
keep_replaced() {
    local kept=$state/replaced
    [[ -f $1 ]] && mkdir -p "$kept" && ln -f "$1" "$kept/new" || return
    mv -f "$kept/2" "$kept/3"
    mv -f "$kept/1" "$kept/2"
    mv -f "$kept/new" "$kept/1"
}

# write_edf FILE TEXT: its first line says whose it is.
write_edf() {
    if [[ -e $1 && $(head -n 1 "$1") != "${2%%$'\n'*}" ]]; then
        fail "$1 is not this cluster file's to overwrite; choose another container.edf_remote_path"
    fi
    write_private "$1" "$2"
}

# sweep CLUSTER NAME...: removes the files of past jobs, which is all but the NAMEs.
sweep() {
    local path
    for path in "$state/clusters/$1"/{job,content}-*; do
        [[ " ${*:2} " == *" ${path##*/} "* ]] || rm -rf "$path"
    done
    find "$state/clusters/$1" -maxdepth 1 -name 'failed-*' -mtime +7 -delete 2>/dev/null || true
}

# sbatch_script FILE FLAG...: SBATCH_ variables would override the script's own directives. Those
# for an option that the script leaves open stay, since sites set defaults that way.
sbatch_script() {
    local script=$1 words word
    shift
    unset SBATCH_{TIMELIMIT,WAIT,ARRAY_INX,CLUSTERS,SIGNAL} "${!SBATCH_GPUS@}"
    [[ ,${SBATCH_GRES-}, != *,gpu[:,]* ]] || unset SBATCH_GRES
    read -ra words <<<"$(sed -n '/^[^#]/q; s/ #.*//; s/^#SBATCH //p' "$script" | tr '\n' ' ')"
    for word in "${words[@]}"; do
        word=${word%%=*}
        case $word in
            -A*) unset SBATCH_ACCOUNT ;;
            -C*) unset SBATCH_CONSTRAINT ;;
            -p*) unset SBATCH_PARTITION ;;
            -q*) unset SBATCH_QOS ;;
            -c* | --cpus-per-task) unset SBATCH_CPUS_PER_GPU ;;
            --mem | --mem-per-[cg]pu) unset "${!SBATCH_MEM_PER_@}" ;;
            --requeue | --no-requeue) unset SBATCH_{,NO_}REQUEUE ;;
            --*)
                word=${word//[^[:alnum:]]/_}
                word=SBATCH_${word:2}
                unset "${word^^}"
                ;;
        esac
    done
    # SLURM makes the logs under sbatch's umask. The job then goes back to the user's own.
    unset SLURM_UMASK
    OTELA_UMASK=$(umask)
    export OTELA_UMASK
    umask 077
    sbatch --chdir="$HOME" "$@" "$script"
}

# For logs that exist already, whoever made them.
hide_logs() {
    chmod -f 600 "$HOME"/logs/opentela_*.{out,err} "$HOME/opentela/relay.log" || true
}

submit() {
    (umask 077 && mkdir -p "$HOME/logs")
    sbatch_script "$1" --parsable
}

try_submit() {
    script=$(mktemp)
    trap 'rm -f "$script"' EXIT
    printf %s "$1" >"$script"
    sbatch_script "$script" --test-only
}

# cancel JOB FLAG...: scancel can print an error and still exit with 0. A job that has ended
# meanwhile is no error.
cancel() {
    local said
    if ! said=$(scancel "${@:2}" "$1" 2>&1) || [[ $said == *error* ]]; then
        [[ $said == *'already complet'* || $said == *'Invalid job id'* ]] || fail "$said"
    fi
}

# drain JOB COMMENT: only the job's script is signalled, and it stops the rest in order. It also
# records that it drains, but perhaps not before the next look at the queue.
drain() {
    cancel "$1" --batch --signal=TERM
    scontrol update "JobId=$1" "Comment=$2" || true
}

# read_log NAME OFFSET BYTES
read_log() {
    if [[ -e $HOME/logs/$1 ]]; then
        dd if="$HOME/logs/$1" iflag=skip_bytes,count_bytes skip="$2" count="$3" bs=64K status=none
    fi
}

# log_tail JOB: without the worker's routine lines, which would crowd out the engine's last words.
log_tail() {
    local log
    for log in "$HOME/logs/opentela_$1".{out,err}; do
        tail -c 16000 "$log" | grep -Eav '^[0-9T:.-]+Z +INFO ' | tail -n 15 || true
    done
}

# last_failure CLUSTER CONTENT: the latest job of that content whose script failed.
last_failure() {
    cat "$state/clusters/$1/failed-$2" 2>/dev/null || true
}

# Several clusters may share a home, and several cluster files a relay.
relay_folder() {
    printf %s "$state/relay-$HOSTNAME-$1"
}

# relay_pid FOLDER: succeeds only if that process is still our relay.
relay_pid() {
    local pid
    pid=$(cat "$1/pid" 2>/dev/null) && grep -Fxzqs -- "$1" "/proc/$pid/cmdline" && echo "$pid"
}

# relay_status FOLDER HOST PORT: its state, then the record of its start.
relay_status() {
    if ! relay_pid "$1" >/dev/null; then
        echo stopped
    elif [[ -e $1/started ]] && { relay_answers "$2" "$3" || relay_answers "$2" "$3"; }; then
        echo "running $(<"$1/started")"
    else
        echo "degraded $(cat "$1/started" 2>/dev/null)"
    fi
}

relay_answers() {
    if holds_port "$2"; then
        ask 127.0.0.1 "$2" /v1/health >/dev/null
    else
        [[ $(listeners "$2") == "$UID" ]] && ask "$1" "$2" /v1/health >/dev/null
    fi
}

# relay_trouble PORT: why the running relay has not joined the mesh, if it has not.
relay_trouble() {
    holds_port "$1" && ! ask 127.0.0.1 "$1" /v1/ready >/dev/null || return 0
    tail -c 100000 "$HOME/opentela/relay.log" |
        grep -Eao 'Cannot (read bootstraps|join through) .*' | tail -n 1 || true
}

# Whether logind ends all that a login has started, when that login ends.
logout_kills() {
    local manager=(org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager) said
    said=$(timeout 10 busctl get-property "${manager[@]}" KillUserProcesses KillExcludeUsers 2>/dev/null) &&
        [[ $said == 'b true'* && $said != *"\"$(id -un)\""* ]]
}

lingers() {
    [[ $(timeout 10 loginctl show-user "$UID" --property=Linger 2>/dev/null) == Linger=yes ]]
}

relay_outlives_login() {
    if ! logout_kills; then
        echo "the relay outlives it"
    elif lingers; then
        echo "the relay runs outside it, under your own systemd"
    else
        fail "logind has KillUserProcesses, so the relay would end with each login;" \
            "run 'loginctl enable-linger' on $HOSTNAME, or ask its administrators to"
    fi
}

# stranded FOLDER ADDRESS [JOB CLUSTER CONTENT]...: prints each JOB whose script has the relay's
# ADDRESS with another peer ID than the relay's own. One that has not started has no copy yet.
stranded() {
    local record dials="bootstraps='$2" script
    record=$(cat "$1/started" 2>/dev/null) || return 0
    shift 2
    while (($#)); do
        script=$state/clusters/$2/job-$1/job.sh
        [[ -e $script ]] || script=$state/clusters/$2/content-$3/job.sh
        case $(grep -Fs -m 1 "$dials" "$script" || true) in
            '' | "$dials${record##* }"[\'\ ]*) ;;
            *) echo "$1" ;;
        esac
        shift 3
    done
}

# drain_relay PID PORT TCP_PORT: returns when it has given up these ports, which it does before its
# streams have finished. One that keeps them for ten seconds is killed.
drain_relay() {
    local deadline=$((SECONDS + 10))
    kill -TERM "$1" 2>/dev/null || return 0
    while alive "$1" && [[ -n $(listeners "$2")$(listeners "$3") ]] && ((SECONDS < deadline)); do
        sleep 0.1
    done
    [[ -z $(listeners "$2")$(listeners "$3") ]] || end_process "$1" 1
}

# start_relay FOLDER HOST PORT BINARY HOME CONFIG RECORD TCP_PORT UDP_PORT FLAG...: prints its peer
# ID, and adds it to the record.
start_relay() {
    local folder=$1 log=$HOME/opentela/relay.log deadline=$((SECONDS + 60)) pid id holders
    local udp_port=$9 scope=()
    umask 077
    mkdir -p "$5"
    [[ -O $5 ]] || fail "$5 belongs to another user; choose another relay.home_override"
    if pid=$(relay_pid "$folder"); then
        drain_relay "$pid" "$3" "$8"
        # It keeps that port while it has connections over QUIC. Workers dial the TCP port.
        if alive "$pid" && grep -Eqs "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$9") " /proc/net/udp{,6}; then
            udp_port=0
        fi
    fi
    rm -f "$folder/started"
    write_private "$folder/cfg.yaml" "$6"
    forget_node_settings
    holders=$(listeners "$3")
    [[ -z $holders ]] || fail "a program of uid ${holders//$'\n'/, } holds port $3 of $HOSTNAME;" \
        "stop it, or change the relay's ports"
    touch "$log" && chmod 600 "$log"
    export -f exec_node random_secret
    [[ ! -s $folder/ca.pem ]] || export SSL_CERT_FILE=$folder/ca.pem
    if logout_kills && lingers; then
        scope=(systemd-run --user --scope --quiet)
    fi
    HOME=$5 setsid nohup "${scope[@]+"${scope[@]}"}" \
        bash -c 'exec_node "$@"' bash "$4" "$folder" --role relay \
        --public-addr "$2" --port "$3" --tcpport "$8" --udpport "$udp_port" "${@:10}" \
        </dev/null >>"$log" 2>&1 9>&- &
    pid=$!
    echo "$pid" >"$folder/pid"
    until relay_answers "$2" "$3" && alive "$pid"; do
        if ! alive "$pid" || ((SECONDS > deadline)); then
            fail "the relay did not start. $log ends with:"$'\n'"$(tail -n 30 "$log")"
        fi
        sleep 0.2
    done
    id=$(HOME=$5 "$4" peer-id --config-dir "$folder")
    write_private "$folder/started" "$7 $id"
    write_private "$folder/peer-id" "$id"
    echo "$id"
}

has_image() {
    [[ -e $1 ]] || fail "$1 is missing, and pull_if_missing is false"
}

has_container_engine() {
    [[ $(srun --help) == *--environment* ]] ||
        fail "srun has no --environment here, which enroot jobs need; use apptainer or none"
    echo "srun has --environment"
}

# trusts URL [AUTHORITY]: whether the certificate at URL is good for this machine's authorities,
# or for the one given.
trusts() {
    local said status=0 options=(--silent --show-error --noproxy '*' --max-time 10 --output /dev/null)
    command -v curl >/dev/null || { echo "not checked, since there is no curl" && return; }
    said=$(curl "${options[@]}" "$1" 2>&1) || status=$?
    if ((status != 0)) && [[ -n ${2-} ]]; then
        authority=$(mktemp)
        trap 'rm -f "$authority"' EXIT
        printf %s "$2" >"$authority"
        status=0
        said=$(curl "${options[@]}" --cacert "$authority" "$1" 2>&1) || status=$?
    fi
    ((status != 60)) || fail "${said%%$'\n'*}; name your authority's certificate as security.ca_file"
    ((status == 0)) || fail "${said%%$'\n'*}"
    echo trusted
}

# reaches HOST PORT
reaches() {
    # shellcheck disable=SC2016
    timeout 10 bash -c ': <>"/dev/tcp/$1/$2"' bash "$1" "$2" 2>/dev/null ||
        fail "no TCP connection from $HOSTNAME"
}

# The profile may have left any of these options on, and must not hand ours to other scripts.
set +Cefu
export -n SHELLOPTS
restore_path
