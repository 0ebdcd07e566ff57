#!/usr/bin/env bash
# Index with a Slurm array: index_with_slurm.sh DATA [PARTS]
#
# Each task takes every Nth shard. The last job indexes whatever a failed task has left, and writes
# the manifest and the key index.
set -euo pipefail
data=$(printf %q "$1")
parts=${2:-64}

array=$(sbatch --parsable --array="1-$parts" --cpus-per-task=4 \
    --wrap "ultar-dataloader index $data --part \$SLURM_ARRAY_TASK_ID/$parts")
sbatch --dependency="afterany:${array%%;*}" --cpus-per-task=4 \
    --wrap "ultar-dataloader index $data --keys"
