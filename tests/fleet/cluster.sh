#!/usr/bin/env bash
# Usage: cluster.sh DIR TOOLS
# A login node with sshd and slurmctld, and compute nodes n1 and n2, which reach nothing outside.
# Its ordinary accounts are "user" and "other".
# It must be the first process of new PID, mount, network and UTS namespaces.
set -euo pipefail
dir=$1 tools=$2

make_private() {
    mount -t tmpfs tmpfs /run
    mkdir /run/{munge,sshd,dir,tools}
    mount --bind "$dir" /run/dir
    mount --bind "$tools" /run/tools
    mount -t tmpfs tmpfs /tmp
    # The tools are usually in here, and the cluster's user must reach them.
    mount -t tmpfs -o mode=755 tmpfs /root
    mkdir -p "$dir" "$tools"
    mount --bind /run/dir "$dir"
    mount --bind /run/tools "$tools"
    cd "$dir"
    mkdir -p state spool scratch shims home/.ssh other
    chmod 755 .
    cat /etc/passwd - >passwd <<<"user:*:4242:4242::$dir/home:/bin/bash
other:*:4343:4343::$dir/other:/bin/bash"
    cat /etc/group - >group <<<$'user:x:4242:\nother:x:4343:'
    mount --bind passwd /etc/passwd
    mount --bind group /etc/group
    printf '%s\n' '127.0.0.1 localhost' '10.77.0.10 login' '10.77.0.1 n1' '10.77.0.2 n2' >hosts
    mount --bind hosts /etc/hosts
    hostname login
}

make_network() {
    echo 0 >/proc/sys/net/ipv4/ip_forward
    ip link set lo up
    ip link add inside type bridge
    ip addr add 10.77.0.10/24 dev inside
    ip link set inside up
    for i in 1 2; do
        ip netns add "n$i"
        ip link add "v$i" type veth peer eth0 netns "n$i"
        ip link set "v$i" master inside up
        ip -n "n$i" addr add "10.77.0.$i/24" dev eth0
        ip -n "n$i" link set eth0 up
        ip -n "n$i" link set lo up
    done
    # Descriptor 3 is the test's own network.
    ip link add uplink type veth peer cluster netns /proc/1/fd/3
    ip addr add 198.51.100.2/24 dev uplink
    ip link set uplink up
    nsenter --net=/proc/1/fd/3 sh -c 'ip addr add 198.51.100.1/24 dev cluster && ip link set cluster up'
    exec 3<&-
}

start_slurm() {
    cat >slurm.conf <<EOF
ClusterName=test
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
ReturnToService=2
KillWait=5
GresTypes=gpu
NodeName=n[1-2] CPUs=96 RealMemory=512000 Gres=gpu:rtx_3090:8
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=gpu Nodes=ALL Default=YES MaxTime=24:00:00 PriorityTier=2
PartitionName=short Nodes=ALL MaxTime=02:00:00 PriorityTier=2
PartitionName=spare Nodes=ALL MaxTime=24:00:00 PriorityTier=1 GraceTime=60
EOF
    for i in {0..7}; do
        mknod "/run/gpu$i" c 1 3
    done
    echo 'Name=gpu Type=rtx_3090 File=/run/gpu[0-7]' >gres.conf
    mungekey --create --keyfile="$dir/munge.key"
    munged --foreground --force --key-file="$dir/munge.key" --seed-file=/run/munge/seed &
    until [[ -S /run/munge/munge.socket.2 ]]; do
        sleep 0.05
    done
    slurmctld -D -c >slurmctld.log 2>&1 &
    for node in n1 n2; do
        nsenter --net="/run/netns/$node" unshare --uts \
            sh -c "hostname $node; exec slurmd -D -N $node" >"$node.log" 2>&1 &
    done
}

start_sshd() {
    ssh-keygen -q -t ed25519 -N '' -f host_key
    ssh-keygen -q -t ed25519 -N '' -f home/.ssh/key
    echo "login $(<host_key.pub)" >home/.ssh/known_hosts
    chown -R user: home scratch
    chown other: other
    /usr/sbin/sshd -D -e -f /dev/null -h "$dir/host_key" -o PidFile=none -o StrictModes=no \
        -o "AuthorizedKeysFile=$dir/home/.ssh/key.pub" -o PasswordAuthentication=no \
        -o "SetEnv=SLURM_CONF=$SLURM_CONF PATH=$dir/shims:$tools/apptainer/bin:/usr/bin:/usr/sbin" \
        2>sshd.log &
}

export SLURM_CONF=$dir/slurm.conf
make_private
make_network
start_slurm
start_sshd
until [[ $(sinfo --noheader --states=idle --format=%D 2>/dev/null) == 2 ]]; do
    sleep 0.1
done
echo "The cluster is up."
wait
