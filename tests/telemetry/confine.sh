#!/bin/sh
# Runs $PROGRAM in $CGROUP. If $CAPABILITIES is set, it runs as nobody, with only those.
set -eu
echo $$ >"$CGROUP/cgroup.procs"
if [ -z "${CAPABILITIES:-}" ]; then
    exec "$PROGRAM" "$@"
fi
chown -R 65534:65534 "$HOME"
# By descriptor, because nobody may be unable to enter the folders above it.
exec 3<"$PROGRAM"
exec setpriv --reuid 65534 --regid 65534 --clear-groups \
    --inh-caps "$CAPABILITIES" --ambient-caps "$CAPABILITIES" /proc/self/fd/3 "$@"
