#!/usr/bin/env bash
# Runs a command beside a throwaway single-node Slurm on loopback. It needs Debian's slurm-wlm and munge.
set -euo pipefail
PATH=$PATH:/usr/sbin

for program in slurmctld slurmd munged; do
    command -v $program >/dev/null || { echo "Error: no $program; run apt-get install slurm-wlm munge" >&2; exit 1; }
done

state=$(mktemp -d)
chmod 755 "$state"
daemons=()
trap 'kill "${daemons[@]}" 2>/dev/null; wait; rm -rf "$state"' EXIT
read -r controller_port node_port < <(python3 -c '
import socket
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]))')

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES
CONF

(umask 077 && head -c 128 /dev/urandom >"$state/munge.key")
munged --foreground --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
    --pid-file="$state/munge.pid" --seed-file="$state/munge.seed" 2>"$state/munge.log" &
daemons+=($!)
for _ in {1..50}; do [[ -S $state/munge.socket ]] && break || sleep 0.1; done
slurmctld -D 2>"$state/slurmctld.log" &
daemons+=($!)
slurmd -D -N localhost 2>"$state/slurmd.log" &
daemons+=($!)

for _ in {1..30}; do
    if [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]]; then
        "$@"
        exit
    fi
    sleep 1
done
echo "Error: Slurm did not start" >&2
tail -n 20 "$state"/*.log >&2
exit 1
