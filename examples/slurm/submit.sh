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
last=

# submit DEPENDENCY-KIND [SBATCH-OPTION...] SCRIPT [ARGUMENT...]
submit() {
    last=$(sbatch "${sbatch_options[@]}" ${last:+"--dependency=$1:$last"} "${@:2}")
    last=${last%%;*}
}

# The publishing job runs however the parts ended, since it does whatever they left undone.
in_parts() {
    submit afterok --job-name="$1" --array="1-$parts" --export="ALL,CNNPIPE_PARTS=$parts" "$stage_script" "$@"
    submit afterany --job-name="$1-publish" "$stage_script" "$@"
}

in_parts convolve --batch 50
in_parts pool --grid 3
submit afterok --job-name=train "$stage_script" train
submit afterok --job-name=evaluate --output=report.txt "$stage_script" evaluate
echo "$last"
