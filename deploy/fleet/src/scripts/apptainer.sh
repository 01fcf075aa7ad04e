# shellcheck shell=bash disable=SC2154

# One job pulls while the others wait, and none sees half an image.
prepare_runtime() {
    local lock partial=$sif.$SLURM_JOB_ID.partial proxied=()
    [[ ! -e $sif ]] || return 0
    [[ -n $image ]] || fail "otela-fleet: $sif is missing, and pull_if_missing is false"
    mkdir -p "$(dirname "$sif")"
    exec {lock}>>"$sif.lock"
    flock "$lock" || true
    [[ ! -e $sif ]] || return 0
    if [[ -n $tunnel ]]; then
        # Built with Go before 1.23, Apptainer rejects socks5h. Its socks5 resolves names remotely too.
        proxied=(env {HTTP,HTTPS}_PROXY="${ALL_PROXY/socks5h/socks5}"
            proxychains4 -f "$PROXYCHAINS_CONF_FILE")
    fi
    note "pulling $image"
    "${proxied[@]+"${proxied[@]}"}" apptainer pull --force "$partial" "$image" ||
        fail "otela-fleet: could not pull $image"
    mv -f "$partial" "$sif"
}

# This form survives --containall, keeps commas, and stays out of the process list.
pass() {
    export "APPTAINERENV_$1=$2"
}

exec_engine() {
    exec apptainer exec "${apptainer_flags[@]}" "$sif" "$@"
}
