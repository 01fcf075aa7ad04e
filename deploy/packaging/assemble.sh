#!/usr/bin/env bash
# assemble.sh ARCH GLIBC BUILT OUT [EMULATOR...]: makes the tarball and the Debian package in OUT.
# BUILT holds otela, otela-fleet and THIRD-PARTY, which go in unchanged.
set -euo pipefail
umask 022

arch=$1 glibc=$2 built=$3 out=$4 emulator=("${@:5}")
deploy=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
version=$("${emulator[@]}" "$built/otela" --version)
version=${version#otela }
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(date +%s)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"

# put FOLDER FILE...
put() {
    install -D --mode 644 --target-directory "$@"
}

# The tarball is a prefix, such as /usr/local or ~/.local.
name=otela-$version-linux-$arch
prefix=$work/$name
doc=$prefix/share/doc/otela
mkdir -p "$prefix"/{bin,share/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}}
for program in otela otela-fleet; do
    install --mode 755 "$built/$program" "$prefix/bin"
    completions=("${emulator[@]}" "$built/$program" completions)
    "${completions[@]}" bash >"$prefix/share/bash-completion/completions/$program"
    "${completions[@]}" zsh >"$prefix/share/zsh/site-functions/_$program"
    "${completions[@]}" fish >"$prefix/share/fish/vendor_completions.d/$program.fish"
done
put "$prefix/lib/systemd/system" "$deploy"/systemd/*.service
for tool in sysusers tmpfiles; do
    install -D --mode 644 "$deploy/systemd/$tool.conf" "$prefix/lib/$tool.d/otela.conf"
done
put "$doc" "$deploy"/../{CHANGELOG.md,LICENSE,README.md} "$built/THIRD-PARTY"
put "$doc/docs" "$deploy"/../docs/*.*
put "$doc/docs/guides" "$deploy"/../docs/guides/*
for folder in kubernetes monitoring policies systemd two-heads; do
    put "$doc/deploy/$folder" "$deploy/$folder"/*
done
tar --create --directory "$work" --sort name --owner 0 --group 0 --numeric-owner \
    --mtime "@$SOURCE_DATE_EPOCH" "$name" | gzip --no-name >"$out/$name.tar.gz"

deb=$work/deb
mkdir -p "$deb/DEBIAN" "$deb/lib"
mv "$prefix" "$deb/usr"
# Where every Debian release looks, whether or not its /usr is merged.
mv "$deb/usr/lib/systemd" "$deb/lib"
mv "$deb"/usr/share/zsh/{site-functions,vendor-completions}
cp "$deb"/usr/share/doc/otela/{LICENSE,copyright}
put "$deb/etc/otela" "$deploy"/systemd/*.yaml
install --mode 755 "$deploy"/packaging/debian/{postinst,prerm,postrm} "$deb/DEBIAN"
(cd "$deb" && find etc -type f -printf '/%p\n' | sort >DEBIAN/conffiles)
(cd "$deb" && find lib usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)

# To dpkg, 1.0.0~rc.1 comes before 1.0.0, and 1.0.0-rc.1 after it.
version=${version//-/'~'}
cat >"$deb/DEBIAN/control" <<END
Package: otela
Version: $version
Architecture: $arch
Maintainer: ${DEBFULLNAME:-otela} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du --summarize --apparent-size -k "$deb" | cut -f1)
Depends: libc6 (>= $glibc), init-system-helpers, systemd | systemd-standalone-sysusers, systemd | systemd-standalone-tmpfiles
Recommends: ca-certificates
Suggests: openssh-client
Section: net
Priority: optional
Description: joins GPU workers on many clusters into one LLM endpoint
 otela runs heads, workers and relays, and otela-fleet runs workers on SLURM
 clusters. The package has systemd units for them, and starts none.
END
# An older dpkg cannot read zstd, which is Ubuntu's default.
dpkg-deb --root-owner-group -Zgzip -z6 --build "$deb" "$out/otela_${version}_$arch.deb" >/dev/null
