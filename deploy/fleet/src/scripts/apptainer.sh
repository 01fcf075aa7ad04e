# shellcheck shell=bash disable=SC2154

digest() {
    printf '%s\n' "$@" | sha256sum | cut -c 1-12
}

# record_of FILE: where we note which image is at sif_path, once FILE is there. A file of another
# size is another file; its date says nothing, since people touch files to save them from a purge.
record_of() {
    echo "$state/images/$(digest "$sif" "$(stat -Lc %s "$1")")"
}

# A file that we have no record of is the user's own build of the image that they name now. But one
# with a .lock beside it was pulled without a record, and its definition tells from where.
sif_holds_image() {
    local record source=${image#*:} holds=$image
    record=$(record_of "$sif")
    if [[ ! -e $record ]]; then
        if [[ -e $sif.lock ]]; then
            apptainer inspect --deffile "$sif" | grep -Fix "from: ${source#//}" >/dev/null || holds=''
        fi
        write_private "$record" "$holds"
    fi
    [[ $(<"$record") == "$image" ]]
}

# No file is ever replaced, since jobs may run on it or the user may have built it. Another image
# than the one at sif_path goes beside it.
image_file() {
    local beside
    beside=${sif%.sif}-$(digest "$image").sif
    if [[ -z $image || (! -e $sif && ! -e $beside) ]] || { [[ -e $sif ]] && sif_holds_image; }; then
        echo "$sif"
    else
        echo "$beside"
    fi
}

# One job pulls while the others wait, and none sees half an image.
prepare_runtime() {
    local lock file partial=$sif.$SLURM_JOB_ID.partial proxied=()
    [[ ! -e $(image_file) ]] || return 0
    [[ -n $image ]] || fail "otela-fleet: $sif is missing, and pull_if_missing is false"
    mkdir -p "$(dirname "$sif")"
    exec {lock}>>"$sif.pulling"
    flock "$lock" || true
    file=$(image_file)
    [[ ! -e $file ]] || return 0
    if [[ -n $tunnel ]]; then
        # Built with Go before 1.23, Apptainer rejects socks5h. Its socks5 resolves names remotely too.
        proxied=(env {HTTP,HTTPS}_PROXY="socks5://127.0.0.1:${socks_port-}"
            proxychains4 -f "$PROXYCHAINS_CONF_FILE")
    fi
    # An image's layers would overrun a small quota at home.
    : "${APPTAINER_CACHEDIR:=${SINGULARITY_CACHEDIR:-$(dirname "$sif")/.apptainer-cache}}"
    export APPTAINER_CACHEDIR
    note "pulling $image to $file"
    "${proxied[@]+"${proxied[@]}"}" apptainer pull --force "$partial" "$image" ||
        fail "otela-fleet: could not pull $image"
    [[ $file != "$sif" ]] || write_private "$(record_of "$partial")" "$image"
    mv -f "$partial" "$file"
}

# A place of its own, since a cluster file may mount something else on /tmp.
path_in_container() {
    echo /otela-job
}

# This form survives --containall, keeps commas, and stays out of the process list.
pass() {
    export "APPTAINERENV_$1=$2"
}

exec_engine() {
    if [[ -n ${OTELA_JOB_FOLDER-} ]] && ((NODE_RANK == 0)); then
        apptainer_flags+=(--bind "$OTELA_JOB_FOLDER:$(path_in_container)")
    fi
    exec apptainer exec "${apptainer_flags[@]}" "$(image_file)" "$@"
}
