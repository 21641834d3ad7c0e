#!/usr/bin/env bash
# sbatch --array 1-N scan.sbatch IMAGES OUT [options of vdiag scan]
#SBATCH --job-name=vdiag-scan
#SBATCH --cpus-per-task=2
#SBATCH --requeue
set -u

# To run one lost shard again, give the whole count: SHARDS=16 sbatch --array 7 ...
shard="$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_MAX}"
vdiag scan "$1" --shard "$shard" --resume "$2/shard-$SLURM_ARRAY_TASK_ID" "${@:3}"

# Status 1 is a finding, and no failure of the job.
status=$?
exit $((status == 1 ? 0 : status))
