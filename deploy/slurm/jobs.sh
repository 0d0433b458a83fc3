#!/bin/bash
# shellcheck disable=SC2154 # hook.sh has the settings.
# Which GPUs Slurm has given to which job. The agent's --busy-file is the folder of these reservations.

ALLOCATED=$RUN/allocated
NVIDIA=/proc/driver/nvidia

job_has_gpus() {
    # Only the first names MIG slices, and gres.conf can turn it off.
    slurm_gpus=${CUDA_VISIBLE_DEVICES:-$SLURM_JOB_GPUS}
    [[ -n $slurm_gpus && $slurm_gpus != NoDevFiles ]]
}

# Sets $job_gpus. Where it cannot be told which they are, that is empty and all are reserved.
reserve_job_gpus() {
    job_gpus=()
    if within 1 name_job_gpus; then
        mapfile -t job_gpus <"$scratch/out"
    else
        log "no verdict: $(complaint)"
    fi
    printf '%s\n' "${job_gpus[@]:-all}" >"$scratch/reservation"
    mv "$scratch/reservation" "$ALLOCATED/$SLURM_JOB_ID"
}

# Prints them as `check --gpu` takes them. Slurm numbers its own list of devices, which need be
# neither in the order of nvidia-smi nor in that of CUDA.
name_job_gpus() {
    local gpu driver=$GPUVITALS_HOST_ROOT$NVIDIA
    for gpu in ${slurm_gpus//,/ }; do
        if [[ $gpu == *[!0-9]* ]]; then
            echo "$gpu"
        elif [[ ${gpus[gpu]} == /dev/nvidia* ]]; then
            grep -lE "^Device Minor:\s+${gpus[gpu]#/dev/nvidia}$" "$driver"/gpus/*/information |
                grep -oE '[0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]' ||
                { echo "error: the driver has no ${gpus[gpu]}" >&2; return 1; }
        elif [[ -n ${gpus[gpu]} ]]; then
            echo "${gpus[gpu]}"
        elif ((${#gpus[@]})) || compgen -G "$driver/capabilities/gpu*/mig/gi*" >/dev/null; then
            # MIG slices take up numbers too.
            echo "error: list Slurm's GPU $gpu under gpus in $SETTINGS" >&2
            return 1
        else
            echo "$gpu"
        fi
    done
}

has_reservations() {
    compgen -G "$ALLOCATED/*" >/dev/null
}

# With shards or MPS, jobs share a GPU.
is_shared() {
    grep -rqsxF --exclude "$SLURM_JOB_ID" -e "$1" "$ALLOCATED"
}

# An epilog that never ran leaves its reservation behind. The controller is asked once an hour at most.
forget_ended_jobs() {
    local old file
    mapfile -t old < <(find "$ALLOCATED" -type f -mmin +60)
    ((${#old[@]})) || return
    within 4 "$slurm_bin/squeue" --noheader --all --states all --nodelist "$(node_name)" --format %A || return
    for file in "${old[@]}"; do
        if grep -qxF "${file##*/}" "$scratch/out"; then
            touch --no-create "$file"
        else
            log "job ${file##*/} has ended without its epilog, and its GPUs are free again"
            rm -f "$file"
        fi
    done
}
