#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: deploy/package.sh [--out DIR] [--sign KEY] [amd64] [arm64]

Builds a tarball and a Debian package for each architecture (by default both), and SHA256SUMS.

  --out DIR    Where they go [default: target/dist]
  --sign KEY   Sign otela with a key from `otela attest keygen`

docs/install.md lists the tools that it needs.
END
}

fail() {
    echo "package.sh: $*" >&2
    exit 1
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
glibc=2.28
declare -A machines=([amd64]=x86_64 [arm64]=aarch64)
out=$root/target/dist key='' architectures=()

while (($#)); do
    case $1 in
    --out | --sign)
        [[ -n ${2:-} ]] || fail "$1 needs a value"
        if [[ $1 == --out ]]; then out=$(realpath -m -- "$2"); else key=$(realpath -m -- "$2"); fi
        shift
        ;;
    amd64 | arm64) architectures+=("$1") ;;
    -h | --help) usage && exit ;;
    *) fail "$1 is not amd64, arm64, --out or --sign" ;;
    esac
    shift
done
((${#architectures[@]})) || architectures=(amd64 arm64)
[[ -z $key || -r $key ]] || fail "cannot read the key $key"

need() {
    command -v "$1" >/dev/null || fail "$1 is missing; $2"
}

# Rust's own, which reads every architecture. It does not find the toolchain's LLVM by itself.
objcopy() {
    LD_LIBRARY_PATH=$(rustc --print sysroot)/lib "$(rustc --print target-libdir)/../bin/rust-objcopy" "$@"
}

# A build takes minutes, so whatever would stop the script later is found first.
check_tools() {
    local machine=${machines[$1]}
    [[ -d $(rustc --print target-libdir --target "$machine-unknown-linux-gnu") ]] ||
        fail "Rust has no standard library for $1; run: rustup target add $machine-unknown-linux-gnu"
    if [[ $machine != "$(uname -m)" ]]; then
        need "qemu-$machine" "run: apt-get install qemu-user"
        [[ -d ${QEMU_LD_PREFIX:-/usr/$machine-linux-gnu}/lib ]] ||
            fail "qemu has no C library for $1; run: apt-get install libc6-$1-cross"
    fi
}

package() {
    local arch=$1 machine=${machines[$1]} program tarball
    local target=$machine-unknown-linux-gnu built=$work/$1 emulator=()
    if [[ $machine != "$(uname -m)" ]]; then
        emulator=("qemu-$machine" -L "${QEMU_LD_PREFIX:-/usr/$machine-linux-gnu}")
    fi

    cargo-zigbuild zigbuild --locked --release --bins --package otela \
        --target "$target.$glibc" --target-dir "$target_dir"
    mkdir "$built"
    for program in otela otela-fleet; do
        objcopy --strip-all "$target_dir/$target/release/$program" "$built/$program"
        deploy/packaging/check-binary.sh "$glibc" "$built/$program"
    done
    # Last, since any later change to the file undoes it.
    [[ -z $key ]] || "${emulator[@]}" "$built/otela" attest sign --key "$key" "$built/otela"
    deploy/packaging/notices.sh "$target" >"$built/THIRD-PARTY"

    deploy/packaging/assemble.sh "$arch" "$glibc" "$built" "$built/dist" "${emulator[@]}"
    tarball=$(echo "$built"/dist/*.tar.gz)
    mkdir "$built/trial"
    tar -xzf "$tarball" -C "$built/trial" --strip-components 1
    (cd "$built/trial" && timeout 5m "${emulator[@]}" bin/otela demo --once --port 0) ||
        fail "the demo of $arch failed"
    mv "$built"/dist/* "$out"
}

cd "$root"
need cargo "install Rust"
need cargo-zigbuild "run: pip install cargo-zigbuild ziglang"
need readelf "run: apt-get install binutils"
need dpkg-deb "install dpkg"
objcopy --version >/dev/null || fail "rust-objcopy does not run; it comes with Rust from rustup or conda-forge"
for arch in "${architectures[@]}"; do
    check_tools "$arch"
done

target_dir=${CARGO_TARGET_DIR:-$root/target}
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH
mkdir -p "$out"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for arch in "${architectures[@]}"; do
    package "$arch"
done
cd "$out"
sha256sum otela-*.tar.gz otela_*.deb | tee SHA256SUMS
