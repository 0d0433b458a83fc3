#!/bin/bash
# shellcheck disable=SC2154 # hook.sh has the settings.
# Runs `gpuvitals check`. Each way of doing so leaves its $verdict and its $summary, or empty ones,
# and on a faulty node its $fault.

verdict='' summary='' fault=''

test_job_gpus() {
    local gpu flags=()
    for gpu in "${job_gpus[@]}"; do
        is_shared "$gpu" || flags+=(--gpu "$gpu")
    done
    ((${#flags[@]} == 0)) || test_gpus "$1" "${flags[@]}"
}

# test_gpus SECONDS [FLAG]...
test_gpus() {
    local flags=("${check[@]}" "${@:2}") socket=$state_dir/agent.sock
    [[ ! -S $socket ]] || flags+=(--report-to "$socket")
    unset CUDA_VISIBLE_DEVICES
    judge "$1" "${flags[@]}" || return
    log "$summary$(sed -n 's/^warning:/;/p' "$scratch/err")"
}

# With no GPU to test, `check` judges by the driver's readings and the kernel log alone.
read_health() {
    CUDA_VISIBLE_DEVICES='' judge "$1" "${check[@]}" && [[ $verdict == faulty ]] && log "$summary"
}

judge() {
    local code
    (($1 > 0)) || return
    check_within "$@" 9<"$(gpus_lock)"
    code=$?
    verdict=$(field verdict) summary=$(field summary)
    # A tool that fails on the way to `check` may exit with 1 too.
    if [[ ! $code:$verdict =~ ^(0:healthy|1:faulty|[34]:.+)$ ]]; then
        verdict='' summary=''
        log "no verdict: $(complaint)"
        return 1
    fi
    [[ $verdict == faulty ]] || return 0
    # shellcheck disable=SC2034 # draining.sh uses it.
    fault=$(name_fault)
    forget_passes
}

# The summary with the kind of fault first, since `sinfo -R` shows only 20 characters of a reason.
name_fault() {
    local code why=${summary#*: }
    code=$(sed -n '/^  "concerns": \[$/,/^  \]/ {
        /^      "code": "/ { s///; s/",$//; h }
        /^      "health": "faulty"/ { g; p; q }
    }' "$scratch/out")
    # Without a concern it is a test's, as in "GPU-1: wrong-result in CASE".
    [[ -n $code || $why != *': '* ]] || why="${why#*: } on ${why%%: *}"
    echo "${code:+$code: }$why"
}

# The lock is this shell's, so it stays for a moment while the workers of a killed check let go.
check_within() {
    within "$1" run_check "${@:2}"
    local code=$?
    ((code != 124)) || sleep 0.3
    return $code
}

# To load a stack is to run its code, so that is not done as root, nor with a file that root has
# opened. The lock and the flag are those with which a driver upgrade keeps the agent away.
run_check() {
    if ! flock --shared --wait 1 9 || [[ -e $state_dir/paused ]]; then
        echo "probes are paused" >&2
        return 3
    fi
    cd / || return
    # What the agent remembers of earlier boots counts too.
    [[ ! -e $state_dir/recurring-xids.json ]] || export GPUVITALS_STATE_DIR=$state_dir
    HOME=$state_dir exec setpriv --reuid "$user" --regid "$(id -g "$user")" --init-groups \
        --inh-caps +syslog --ambient-caps +syslog gpuvitals check --format json "$@" 9<&-
}

# The agent and the health check leave a reserved GPU within a fraction of a second.
let_other_tests_end() {
    flock --wait 1 9 9<"$(gpus_lock)"
}

# Stacks can write to the state folder, so a link there is not followed.
gpus_lock() {
    local lock=$state_dir/gpus.lock
    [[ -f $lock && ! -L $lock ]] || { lock=$RUN/gpus.lock && (umask 077 && : >>"$lock"); }
    echo "$lock"
}

# One of the texts at the top of the last check's JSON, without the quotes in it.
field() {
    sed -n "/^  \"$1\": \"/ { s///; s/\",\$//; s/\\\\\"/'/g; p; q }" "$scratch/out"
}

has_tested_every_gpu() {
    ! grep -q '"message": "the GPU is busy' "$scratch/out"
}
