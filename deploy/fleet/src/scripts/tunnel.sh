# shellcheck shell=bash disable=SC2154

# A SOCKS proxy through another machine, for compute nodes that cannot reach the internet. The engine
# gets it as an HTTP proxy, which every client can use.
open_tunnel() {
    local http_port='' deadline=$((SECONDS + 60))
    socks_port=''
    claim_port socks_port "$first_socks_port"
    claim_port http_port $((socks_port + 1))
    in_background http_proxy_pid "$binary" http-proxy "$http_port" "$socks_port"
    in_background tunnel ssh -N -D "127.0.0.1:$socks_port" -i "$tunnel_key" -o BatchMode=yes \
        -o ExitOnForwardFailure=yes -o ServerAliveInterval=30 -o ControlPath=none \
        -o 'IgnoreUnknown=*' -o RemoteCommand=none "$tunnel_target"
    until holds_port "$socks_port" && holds_port "$http_port"; do
        check "the HTTP proxy" "$http_proxy_pid"
        check "the proxy tunnel to $tunnel_target" "$tunnel"
        ((SECONDS < deadline)) || fail "otela-fleet: no proxy tunnel to $tunnel_target after 60 s"
        sleep 0.2
    done
    export PROXYCHAINS_CONF_FILE=$job_dir/proxychains-$HOSTNAME.conf PATH=$HOME/.local/bin:$PATH
    printf '%s\n' strict_chain proxy_dns 'localnet 127.0.0.0/255.0.0.0' '[ProxyList]' \
        "socks5 127.0.0.1 $socks_port" >"$PROXYCHAINS_CONF_FILE"
    export ALL_PROXY=http://127.0.0.1:$http_port
    export HTTP_PROXY=$ALL_PROXY HTTPS_PROXY=$ALL_PROXY NO_PROXY=localhost,127.0.0.1,$MASTER_ADDR
}
