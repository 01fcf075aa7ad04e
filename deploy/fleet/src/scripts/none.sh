# shellcheck shell=bash

prepare_runtime() {
    :
}

path_in_container() {
    echo "$1"
}

pass() {
    export "$1=$2"
}

exec_engine() {
    exec "$@"
}
