# shellcheck shell=bash

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

# write_private FILE TEXT
write_private() (
    umask 077
    mkdir -p "$(dirname "$1")"
    printf %s "$2" >"$1.$$"
    mv -fT "$1.$$" "$1"
)

random_secret() {
    od -An -tx1 -N32 /dev/urandom | tr -d ' \n'
}

# ask HOST PORT PATH [TOKEN]: prints the rest of the reply to a GET that gives 2xx. Bash makes the
# request, so no proxy setting applies and the token is no process's argument.
ask() (
    exec 3<>"/dev/tcp/$1/$2" &&
        printf 'GET %s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n%s\r\n' \
            "$3" "${4:+Authorization: Bearer $4$'\r\n'}" >&3 &&
        read -r -t 10 _ code _ <&3 &&
        [[ $code == 2* ]] &&
        timeout 10 cat <&3
) 2>/dev/null

# listeners PORT [ADDRESSES]: the uid of each account that listens on this TCP port. The pattern
# for addresses is in the kernel's hex.
listeners() {
    local row
    printf -v row '^ *[0-9]+: (%s):%04X [0-9A-F:]+ 0A( +[^ ]+){3} +([0-9]+) .*' "${2:-[0-9A-F]+}" "$1"
    { sed -En "s/$row/\3/p" /proc/net/tcp{,6} 2>/dev/null || true; } | sort -u
}

# Whether a connection to this port of 127.0.0.1 reaches this account, and no other.
holds_port() {
    [[ $(listeners "$1" '0+|0100007F|0+FFFF00000100007F') == "$UID" ]]
}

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
    random_secret >"$2/admin-token"
    OF_SECURITY_ADMIN_TOKEN=$(<"$2/admin-token") exec "$1" start --config-dir "$2" \
        --set security.allow_anonymous=false "${@:3}"
}
