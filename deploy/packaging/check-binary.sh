#!/usr/bin/env bash
# check-binary.sh GLIBC FILE: fails if FILE needs a newer glibc than GLIBC, or any other library.
set -euo pipefail
export LC_ALL=C

glibc=$1 file=$2 status=0
complain() {
    echo "$file $*" >&2
    status=1
}

libraries=$(readelf --wide --dynamic "$file" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p')
for library in $libraries; do
    case $library in
    libc.so.6 | libm.so.6 | libdl.so.2 | libpthread.so.0 | librt.so.1 | libutil.so.1 | ld-linux-*) ;;
    *) complain "needs $library, which is no part of glibc" ;;
    esac
done

versions=$(readelf --wide --version-info "$file" | sed -n 's/.*Name: GLIBC_\([^ ]*\) .*/\1/p' | sort -uV)
for version in $versions; do
    # Names such as ABI_DT_RELR sort after every number, and are new too.
    printf '%s\n' "$version" "$glibc" | sort --check=quiet --version-sort ||
        complain "needs glibc $version, which is newer than $glibc"
done
exit $status
