# shellcheck shell=bash disable=SC2154

# SLURM made the logs under the umask that sbatch_script chose, which a default ACL overrides.
hide_own_logs() {
    chmod -f 600 "$HOME/logs/opentela_$SLURM_JOB_ID".{out,err} || true
    umask "${OTELA_UMASK:-077}"
}

# Other accounts share the machine. So the engine gets a key of this job's, never as an argument,
# and a private folder. That is in /tmp, since $TMPDIR may be shared storage or too long for a socket.
guard_engine() {
    local inside
    unset SERVICE_API_KEY SERVICE_SOCKET SGLANG_KEY_FLAGS OTELA_JOB_FOLDER
    if [[ $makes_key == true ]]; then
        SERVICE_API_KEY=$(random_secret)
        export SERVICE_API_KEY VLLM_API_KEY=$SERVICE_API_KEY LLAMA_API_KEY=$SERVICE_API_KEY
    fi
    engine_place="port $SERVICE_PORT"
    engine_flags=(--service.host 127.0.0.1 --service.port "$SERVICE_PORT")
    [[ $uses_socket == true || $uses_key_file == true ]] || return 0
    own_folder=$(mktemp -d /tmp/otela-job-XXXXXXXXXX)
    inside=$(path_in_container "$own_folder")
    export OTELA_JOB_FOLDER=$own_folder
    if [[ $uses_socket == true ]]; then
        # llama.cpp knows a socket by this ending.
        export SERVICE_SOCKET=$inside/engine.sock
        engine_place="socket $own_folder/engine.sock"
        engine_flags=(--service.socket "$own_folder/engine.sock")
    fi
    if [[ $uses_key_file == true && $makes_key == true ]]; then
        write_private "$own_folder/key.yaml" "api-key: \"$SERVICE_API_KEY\""
        export SGLANG_KEY_FLAGS="--config $inside/key.yaml"
    fi
}

# What a command does with the key cannot be told from its text, so the engine is asked as another
# account would ask it. vLLM's key does not guard /invocations.
refuse_open_engine() {
    local path
    [[ $is_guarded == true ]] && holds_port "$SERVICE_PORT" || return 0
    for path in /v1/chat/completions /v1/completions /invocations; do
        case $(status_without_key "$SERVICE_PORT" "$path") in
            401 | 403 | 404 | 405 | '') ;;
            *) fail "otela-fleet: the engine takes $path on port $SERVICE_PORT without a key, so" \
                "other accounts could use it. Have it listen on \$SERVICE_SOCKET, or demand the key" \
                "in \$SERVICE_API_KEY (for SGLang, add \$SGLANG_KEY_FLAGS). On a node that nobody" \
                "else can use, set worker.guard_engine to false." ;;
        esac
    done
}

# status_without_key PORT PATH: the status that an empty request for inference gets, if any.
status_without_key() (
    exec 3<>"/dev/tcp/127.0.0.1/$1" &&
        printf '%s\r\n' "POST $2 HTTP/1.1" 'Host: localhost' 'Connection: close' \
            'Content-Type: application/json' 'Content-Length: 2' '' >&3 &&
        printf '{}' >&3 &&
        read -r -t 10 _ code _ <&3 &&
        printf %s "$code"
) 2>/dev/null

# The engine itself can only say that its port is in use.
name_port_taker() {
    local uid
    [[ $uses_socket == false && -n ${engine_place-} ]] || return 0
    for uid in $(listeners "$SERVICE_PORT" | grep -vx -e "$UID" -e 0); do
        note "another account (uid $uid) has taken port $SERVICE_PORT, and was sent nothing"
    done
}
