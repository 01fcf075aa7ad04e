#!/usr/bin/env bash
# Installs the routers that `otela bench overhead` compares with, from their own packages and without root.
#
# Usage: install-peers.sh [DIR]
# DIR defaults to $OTELA_BENCH_PEERS, then ~/.cache/otela/peers: the places where the benchmark looks.
set -euo pipefail

dir=${1:-${OTELA_BENCH_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/otela/peers}}
if [[ $dir == -* ]]; then
  sed -n '2,5s/^# \?//p' "$0"
  exit 2
fi
mkdir -p "$dir/bin"
dir=$(cd "$dir" && pwd)
missing=()

# A copy on the system is used as it is. Otherwise Debian's or Ubuntu's package is unpacked into DIR, with
# whichever of its libraries the system lacks.
install_proxy() {
  local name=$1 root=$dir/$1 packages
  if PATH=$dir/bin:$PATH:/usr/sbin:/usr/local/sbin command -v "$name"; then
    return
  fi
  command -v apt-get >/dev/null || return 1
  mapfile -t packages < <(apt-get install --simulate --no-install-recommends "$name" | awk '$1 == "Inst" { print $2 }')
  mkdir -p "$root"
  (
    cd "$root" && apt-get download "$name" "${packages[@]}" || exit
    for package in ./*.deb; do
      dpkg-deb --extract "$package" . && rm "$package" || exit
    done
  ) || return 1
  cat >"$dir/bin/$name" <<WRAPPER
#!/bin/sh
root=\$(dirname "\$0")/../$name
LD_LIBRARY_PATH=\$root/usr/lib/$(uname -m)-linux-gnu:\$root/lib/$(uname -m)-linux-gnu exec "\$root/usr/sbin/$name" "\$@"
WRAPPER
  chmod +x "$dir/bin/$name"
  "$dir/bin/$name" -v
}

# The routers are Rust programs behind a Python launcher, which needs only these few of their dependencies.
install_routers() {
  local python=$dir/venv/bin/python
  [[ -x $python ]] || python3 -m venv "$dir/venv" || return 1
  "$python" -m pip install --quiet setproctitle aiohttp orjson requests fastapi uvicorn &&
    "$python" -m pip install --quiet --only-binary :all: --no-deps sglang-router==0.3.2 vllm-router==0.1.17
}

for proxy in nginx haproxy; do
  install_proxy "$proxy" || missing+=("$proxy (install it with your package manager, or run apt-get update first)")
done
install_routers || missing+=("sglang-router and vllm-router (they need python3 with venv)")

if ((${#missing[@]})); then
  printf 'Not installed: %s\n' "${missing[@]}" >&2
  exit 1
fi
echo "Peers are ready in $dir"
