#!/usr/bin/env bash
# notices.sh TARGET: prints the licence of every crate and every library of the console in the binaries,
# since even a permissive one asks that its text go with them.
set -euo pipefail
shopt -s nullglob
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cd "$here/../.."

crates=$(cargo tree --locked --package otela --target "$1" --edges normal,no-proc-macro --prefix none --format '{p} {l}' |
    grep -v '^otela' | sed 's/ (\*)$//' | sort -u)

# For a crate that is published without a licence file.
describe() {
    local folder=$1 licence=$2
    grep --recursive --no-filename --only-matching --include '*.rs' 'Copyright .*' "$folder" | sort -u ||
        sed -n '/^authors = \[/{:more; /\]$/!{N; b more}; s/^authors = /Authors: /; s/[]["\n]//g; s/  */ /g; p}' "$folder/Cargo.toml"
    case $licence in
    *Apache-2.0*) echo "Used under the Apache License 2.0, whose text is in LICENSE." ;;
    MIT) cat "$here/mit.txt" ;;
    *)
        echo "notices.sh: $folder has no licence file, and its licence is not known here: $licence" >&2
        return 1
        ;;
    esac
}

while read -r name version licence; do
    folders=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}")
    folder=${folders[0]:?the source of $name is missing; run: cargo fetch}
    printf '\n======== %s %s: %s\n\n' "$name" "$version" "$licence"
    files=("$folder"/{,aws-lc/}{LICEN[CS]E,COPYING,NOTICE}*)
    # One repository has both crates, and only one is published with its licence.
    [[ $name != alloc-stdlib ]] || files=("${folder%/*}"/alloc-no-stdlib-*/LICENSE)
    if ((${#files[@]})); then
        find "${files[@]}" -type f -exec cat {} \; -exec echo \;
    else
        describe "$folder" "$licence"
    fi
done <<<"$crates"

for file in controlplane/ui/vendor/*.LICENSE; do
    release=$(grep --only-matching "$(basename "$file" .LICENSE)@[0-9.]*" .ci/install/dashboard)
    printf '\n======== %s: MIT\n\n' "${release/@/ v}"
    cat "$file"
done
