#!/usr/bin/env bash
# A sweep on a real one-node Slurm, with one job pre-empted, must equal the same sweep run locally.
# It needs root, Debian's slurm-wlm, munge and iproute2, and jaxrl with its slurm extra on the PATH.
set -euo pipefail
if [ $$ != 1 ]; then # Namespaces of its own keep the daemons on loopback, and end them with it.
    exec unshare --net --uts --pid --fork --kill-child --mount-proc bash "$0"
fi
hostname localhost
ip link set lo up
# Slurm's name lookups need an interface with an address other than loopback's.
ip address add 127.1.0.1/32 dev lo
export PYTHONPATH=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

export SLURM_CONF=$work/slurm.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$work/munge.socket
SlurmUser=root
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES
END
echo CgroupPlugin=cgroup/v1 >cgroup.conf
mungekey --create --keyfile munge.key
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
    --pid-file "$work/munge.pid" --log-file "$work/munge.log" --seed-file "$work/munge.seed"
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D >slurmd.log 2>&1 &

await() {
    for _ in $(seq 1200); do
        if eval "$1" >/dev/null 2>&1; then return; fi
        sleep 0.2
    done
    tail -n 20 ./*.log jobs/slurm/*.err
    echo "timed out waiting for: $1" && exit 1
}
await 'sinfo | grep idle'

sweep=(jaxrl sweep tests.tiny:linear CartPole-v1 --grid gamma=0.5,0.9 --steps 20M --workers 2)
sweep+=(--confirm-seeds 0 --no-progress)
"${sweep[@]}" --out jobs --slurm partition=main &
submitter=$!
await 'grep ^0, jobs/metrics.csv'
job=$(squeue --noheader --format %F | head -n 1)_0
scontrol requeue "$job"
await 'squeue --noheader --states PENDING | grep .'
scontrol update JobId="$job" StartTime=now
wait "$submitter"
grep -h "resuming from step" jobs/slurm/*.err

"${sweep[@]}" --out local
cmp <(sort jobs/metrics.csv) <(sort local/metrics.csv)
echo "the pre-empted sweep equals the local one"
