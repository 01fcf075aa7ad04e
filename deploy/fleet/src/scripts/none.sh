# shellcheck shell=bash

prepare_runtime() {
    :
}

pass() {
    export "$1=$2"
}

exec_engine() {
    exec "$@"
}
