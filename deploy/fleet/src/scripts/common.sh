# shellcheck shell=bash

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

# answers HOST PORT PATH: whether a GET gives 2xx. Bash alone does it, so no proxy setting applies.
answers() (
    exec 3<>"/dev/tcp/$1/$2" &&
        printf 'GET %s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n' "$3" >&3 &&
        read -r -t 10 _ code _ <&3 &&
        [[ $code == 2* ]]
) 2>/dev/null

# Whether any socket that stops a server from binding this TCP port exists on this machine.
port_in_use() {
    grep -Eqs "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") [0-9A-F:]+ 0[1A] " /proc/net/tcp{,6}
}

alive() {
    kill -0 -- "$1" 2>/dev/null
}

# end_process PID SECONDS: asks it to stop, and kills it after that long. -PID means its group.
end_process() {
    local deadline=$((SECONDS + $2))
    kill -TERM -- "$1" 2>/dev/null || return 0
    while alive "$1" && ((SECONDS < deadline)); do
        sleep 0.2
    done
    kill -KILL -- "$1" 2>/dev/null || true
}

# A variable meant for the user's own node, such as OF_SEED, must not reach ours.
forget_node_settings() {
    local name
    for name in "${!OF_@}"; do
        unset "$name"
    done
}

# exec_node BINARY FOLDER FLAG...: other users share the machine, so the node gets an admin token,
# and not through its arguments, and forwards for nobody else.
exec_node() {
    umask 077
    od -An -tx1 -N32 /dev/urandom | tr -d ' \n' >"$2/admin-token"
    OF_SECURITY_ADMIN_TOKEN=$(<"$2/admin-token") exec "$1" start --config-dir "$2" \
        --set security.allow_anonymous=false "${@:3}"
}
