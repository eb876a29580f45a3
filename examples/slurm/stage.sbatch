#!/bin/sh
#SBATCH --output=%x-%j.log
# One stage, or in a job array one part of it. cnnpipe takes its threads and memory from the job.
exec cnnpipe "$@" ${CNNPIPE_PARTS:+--part "$SLURM_ARRAY_TASK_ID/$CNNPIPE_PARTS"}
