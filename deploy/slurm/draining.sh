#!/bin/bash
# shellcheck disable=SC2154 # hook.sh has the settings.
# Drains and resumes this node. Slurm asks hooks not to call the controller, so these do only on a
# fault and once after it, and never for longer than a moment.

# Marks the reasons that are ours.
OURS='gpuvitals: '
SLURMS_OWN='^(Not responding|Node unexpectedly rebooted)'
PASSES=$RUN/passes

# Slurm is often installed under a prefix of its own, where its commands are beside its daemons.
find_slurm() {
    local folders=("$slurm_bin")
    [[ -n $slurm_bin ]] || IFS=: read -ra folders <<<"$(daemons_prefix)/bin:$PATH:/opt/slurm/bin"
    for slurm_bin in "${folders[@]}"; do
        [[ ! -x $slurm_bin/scontrol ]] || return
    done
    log "this node cannot be drained: scontrol is not found; set slurm_bin in $SETTINGS"
}

# Of the slurmd or slurmstepd that runs this hook, perhaps through a script of the site's.
daemons_prefix() {
    local pid=$PPID program
    while ((pid > 1)); do
        program=$(readlink "/proc/$pid/exe")
        # The link says so if the file has been replaced.
        if [[ $program =~ ^(.*)/s?bin/slurm(step)?d( \(deleted\))?$ ]]; then
            echo "${BASH_REMATCH[1]}"
            return
        fi
        pid=$(sed -n 's/^PPid:\s*//p' "/proc/$pid/status" 2>/dev/null)
    done
}

# Fails only if the node should be drained and is not. Without drain=yes it goes as far as asking the
# controller, so that the log shows whether draining would work.
drain_if_faulty() {
    local state reason new=$OURS$fault
    [[ $verdict == faulty ]] || return 0
    new=${new:0:200}
    if [[ $drain == no ]]; then
        read_node && log "with drain=yes, the node would be drained for: $new"
        return 0
    fi
    read_node || return
    # Another's reason stays, or the node would later be resumed as ours.
    [[ $state =~ DRAIN|FAIL ]] && return
    # A node that Slurm itself has marked down may be about to return.
    [[ $state == DOWN* && ! $reason =~ $SLURMS_OWN ]] && return
    update_node State=DRAIN "Reason=$new" && log "drained the node"
}

must_drain() {
    [[ $drain == yes && $verdict == faulty ]]
}

forget_passes() {
    rm -f "$PASSES"
}

count_pass() {
    local state reason passes=0
    [[ $drain == yes ]] || return
    [[ ! -s $PASSES ]] || passes=$(<"$PASSES")
    passes=$((passes + 1))
    if ((passes == resume_after)); then
        read_node || return
        if [[ $state == *DRAIN* && ! $state =~ ^DOWN|REBOOT && $reason == "$OURS"* ]]; then
            update_node State=UNDRAIN || return
            log "resumed the node"
        fi
    fi
    echo $passes >"$PASSES"
}

# Sets $state and $reason.
read_node() {
    ask_controller show node "$(node_name)" || return
    state=$(sed -n '/^ *State=/ { s///; s/ .*//; p; q }' "$scratch/out")
    reason=$(sed -n '/^ *Reason=/ { s///; p; q }' "$scratch/out")
}

update_node() {
    ask_controller update "NodeName=$(node_name)" "$@"
}

ask_controller() {
    within 2 "$slurm_bin/scontrol" "$@" && return
    log "scontrol $1 failed: $(complaint)"
    return 1
}

node_name() {
    echo "${SLURMD_NODENAME:-${HOSTNAME%%.*}}"
}
