#!/bin/bash
# shellcheck disable=SC2034 # The hooks use the settings.
# What every hook needs: its settings, a log and deadlines. Slurm drains a node whenever a prolog or an
# epilog fails or runs late, so nothing but `fail_hook` fails one, and nothing is waited for without end.

# Slurm gives a hook no search path.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
umask 022

SETTINGS=/etc/gpuvitals/slurm.conf
RUN=/run/gpuvitals
# A code that neither bash nor a signal gives.
FAIL=70

drain=no resume_after=3 check=() gpus=() user=gpuvitals state_dir=/var/lib/gpuvitals slurm_bin=''
prolog_seconds=6 epilog_seconds=20 health_check_seconds=50

# shellcheck source=deploy/slurm/jobs.sh
source "${BASH_SOURCE[0]%/*}/jobs.sh" || return
# shellcheck source=deploy/slurm/tests.sh
source "${BASH_SOURCE[0]%/*}/tests.sh" || return
# shellcheck source=deploy/slurm/draining.sh
source "${BASH_SOURCE[0]%/*}/draining.sh" || return

run_hook() {
    hook=${1//_/-}${SLURM_JOB_ID:+ of job $SLURM_JOB_ID}
    mkdir -p "$ALLOCATED" && scratch=$(mktemp -d "$RUN/hook.XXXXXX") || return 0
    (read_settings; find_slurm; "$1")
    local status=$?
    rm -rf "$scratch"
    [[ $status != "$FAIL" ]]
}

fail_hook() {
    exit $FAIL
}

log() {
    timeout 1 logger --tag gpuvitals-slurm -- "$hook: $1"
}

# With a mistake in them jobs are still reserved for, but nothing is tested and so nothing drained.
read_settings() {
    local text mistake
    [[ -e $SETTINGS ]] || return
    text=$(sed '1s/^\xef\xbb\xbf//; s/\r$//' "$SETTINGS")
    mistake=$(exec 2>&1; find_mistakes "$text")
    if [[ -z $mistake ]]; then
        eval "$text"
    else
        log "nothing is tested, because of $SETTINGS: $mistake"
        prolog_seconds=0 epilog_seconds=0 health_check_seconds=0
    fi
}

find_mistakes() {
    local name known
    known=$(compgen -v)
    eval "$1" >/dev/null
    for name in $(compgen -v | grep '^[a-z]' | grep -vxF -e "$known" -e name -e known); do
        echo "unknown setting $name"
    done
    [[ $drain =~ ^(yes|no)$ ]] || echo "drain is yes or no, not $drain"
    for name in resume_after prolog_seconds epilog_seconds health_check_seconds; do
        [[ ${!name} =~ ^(0|[1-9][0-9]*)$ ]] || echo "$name is a whole number, not ${!name}"
    done
}

# within SECONDS COMMAND...: leaves what it prints in $scratch/out and $scratch/err. It is killed when
# it is late or when the command in $give_way_if succeeds. Unlike `timeout`, this does not then wait
# for it, as a process that is stuck in the driver never dies.
within() {
    local deadline=$(($(centiseconds) + 100 * $1))
    rm -f "$scratch"/{out,err}
    "${@:2}" </dev/null >"$scratch/out" 2>"$scratch/err" &
    while kill -0 $! 2>/dev/null; do
        if (($(centiseconds) > deadline)); then
            echo "it took over $1 s" >>"$scratch/err"
        elif ${give_way_if:-false}; then
            echo "it gave way to a job" >>"$scratch/err"
        else
            sleep 0.05
            continue
        fi
        disown $!
        kill -KILL $!
        return 124
    done
    wait $!
}

centiseconds() {
    local uptime _
    read -r uptime _ </proc/uptime
    echo $((10#${uptime/./}))
}

# Why the last command given to `within` failed.
complaint() {
    grep --max-count 1 '^error' "$scratch/err" || tail -n 1 "$scratch/err"
}
