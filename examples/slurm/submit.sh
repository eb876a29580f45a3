#!/usr/bin/env bash
# Submits convolve, pool, train and evaluate as Slurm jobs chained by dependencies, and prints the
# last job's id. Run it in a shared folder that holds images.zarr and features.zarr.
#
#     PARTS=16 submit.sh --cpus-per-task=4 --mem=4G --time=30
#
# Its arguments go to every sbatch. If a job fails, submit again: finished blocks are kept.
set -euo pipefail

parts=${PARTS:-8}
stage_script=$(dirname "$0")/stage.sbatch
sbatch_options=(--parsable --kill-on-invalid-dep=yes "$@")
last= # The job that publishes the stage before.

# submit DEPENDENCIES [SBATCH-OPTION...] SCRIPT [ARGUMENT...] prints the job's id.
submit() {
    sbatch "${sbatch_options[@]}" ${1:+"--dependency=$1"} "${@:2}" | cut -d ';' -f 1
}

# The publishing job runs however its parts ended, since it does whatever they left undone. But the stage before
# must have succeeded, or it would publish from an older input.
in_parts() {
    array=$(submit "${last:+afterok:$last}" --job-name="$1" --array="1-$parts" --export="ALL,CNNPIPE_PARTS=$parts" \
        "$stage_script" "$@")
    last=$(submit "afterany:$array${last:+,afterok:$last}" --job-name="$1-publish" "$stage_script" "$@")
}

in_parts convolve --batch 50
in_parts pool --grid 3
last=$(submit "afterok:$last" --job-name=train "$stage_script" train)
last=$(submit "afterok:$last" --job-name=evaluate --output=report.txt "$stage_script" evaluate)
echo "$last"
