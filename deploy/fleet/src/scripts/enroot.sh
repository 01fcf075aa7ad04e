# shellcheck shell=bash disable=SC2154

prepare_runtime() {
    [[ -r $edf ]] || fail "otela-fleet: the environment file $edf is missing"
}

# The environment file mounts /tmp there.
path_in_container() {
    echo "/run/otela-tmp/${1##*/}"
}

# The container inherits the job's environment, so no secret is written to the environment file.
pass() {
    export "$1=$2"
}

exec_engine() {
    exec_on_each_node --environment="$edf" "$@"
}
