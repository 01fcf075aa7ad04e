#!/bin/sh
# Runs systemd with the shipped units of a head and a worker, each with the drop-in for eBPF.
# It is the first process of new namespaces, in which only $WORK/logs leads to the machine's files.
set -eu
mount --make-rprivate /
root=$WORK/root
mkdir "$root" "$WORK/logs"
mount -t tmpfs -o mode=755 root "$root"
cd "$root"
mkdir -p dev etc logs proc run sys tmp units usr var/lib var/log var/tmp
for name in bin sbin lib lib64; do
    [ ! -e "/usr/$name" ] || ln -s "usr/$name" "$name"
done
mount -o bind,ro /usr usr
mount -t tmpfs -o mode=755 programs usr/local/bin
touch usr/local/bin/otela dev/null dev/urandom
mount -o bind,ro "$OTELA" usr/local/bin/otela
mount --bind /dev/null dev/null
mount --bind /dev/urandom dev/urandom
mount --bind "$WORK/logs" logs
mount -t proc proc proc
# systemd would raise the kernel's limits.
mount -o bind,ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup sys/fs/cgroup

cp /etc/os-release etc
cp -r "$WORK/otela" etc
cp "$DEPLOY"/*.yaml etc/otela
chmod -R a+rX etc/otela
systemd-sysusers --root "$root" - <"$DEPLOY/sysusers.conf"
for name in head worker; do
    cp "$DEPLOY/otela-$name.service" units
    mkdir "units/otela-$name.service.d"
    cp "$DEPLOY/ebpf.conf" "units/otela-$name.service.d"
    printf '[Service]\nStandardOutput=append:/logs/%s\n' "$name" >"units/otela-$name.service.d/log.conf"
done
cp "$DEPLOY/ebpf-subprocess.conf" units/otela-worker.service.d
for name in sysinit basic; do
    printf '[Unit]\nDefaultDependencies=no\n' >"units/$name.target"
done
printf '[Unit]\nWants=otela-head.service otela-worker.service\n' >units/default.target

mkdir old
pivot_root . old
umount --lazy /old
exec env -i container=otela-test SYSTEMD_UNIT_PATH=/units SYSTEMD_GENERATOR_PATH=/none \
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none /usr/lib/systemd/systemd
