#!/bin/sh
# A Slurm job of COPIES copies of a program on each node:
#
#     COPIES=8 sbatch --nodes 64 --cpus-per-task 9 conf/job.sbatch python app.py
#
# Slurm starts one task a node, and that task starts the daemon and the copies. So ask for the
# CPUs of all of them: one for each copy, and one for the daemon.

#SBATCH --job-name=rml
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=00:10:00

set -eu
[ $# -gt 0 ] || { echo "usage: sbatch job.sbatch COMMAND [ARGUMENT]..." >&2; exit 2; }

# srun does not always inherit --cpus-per-task. With --propagate=NONE the tasks keep the compute
# node's memlock limit, which RDMA needs, instead of the login node's.
exec srun --mpi=pmi2 --cpus-per-task="$SLURM_CPUS_PER_TASK" --propagate=NONE --kill-on-bad-exit \
    rml-cli run --per-node "${COPIES:-1}" -- "$@"
