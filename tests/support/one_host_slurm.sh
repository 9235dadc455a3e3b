#!/bin/sh
# Runs COMMAND with a two-node Slurm that lives only in namespaces of its own, and ends with it.
# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -eu

if [ $$ != 1 ]; then
    exec unshare --net --uts --mount --pid --fork --kill-child --mount-proc sh "$0" "$@"
fi

hostname head
ip link set lo up
# Slurm resolves no name on a host that has nothing but loopback.
ip link add inside type veth peer name nowhere
ip address add 192.0.2.1/24 dev inside
ip link set inside up
ip link set nowhere up

mount -t tmpfs -o mode=755 tmpfs /run
dir=/run/slurm
mkdir -p $dir/state /run/munge
echo "127.0.0.1 localhost head n1 n2" > $dir/hosts
mount --bind $dir/hosts /etc/hosts

head -c 128 /dev/urandom > $dir/munge.key
chmod 600 $dir/munge.key
munged --force --key-file=$dir/munge.key --log-file=$dir/munge.log --seed-file=$dir/munge.seed

export SLURM_CONF=$dir/slurm.conf
echo CgroupPlugin=cgroup/v1 > $dir/cgroup.conf # the v2 plugin insists on systemd
cat > $SLURM_CONF <<CONF
ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool-%n
SlurmdPidFile=$dir/%n.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
NodeName=n1 NodeHostname=head Port=6901 CPUs=4
NodeName=n2 NodeHostname=head Port=6902 CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
slurmctld
slurmd -N n1
slurmd -N n2

tries=0
until [ "$(sinfo --noheader --states=idle --format=%D)" = 2 ]; do
    tries=$((tries + 1))
    [ $tries -lt 150 ] || { tail $dir/*.log >&2; exit 1; }
    sleep 0.2
done
"$@"
