#!/usr/bin/env bash
# Usage: tests/system/cluster/two-hosts.sh [BUILD_DIR]
# Trains across two hosts over TCP, injects a fault, and cuts the link. The hosts are network namespaces that this
# script makes and removes, so it needs root. See docs/reference/mpi.md.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
build=$(realpath -m "${1:-$here/../../../build}")
oarlock=$build/bin/oarlock

hosts=("bow-$$" "stern-$$")
addresses=(192.0.2.1 192.0.2.2)
link=oar0
steps=12
timeout=3
# Seconds after the cut by which every rank must have ended, and then the launcher.
ranks_deadline=$((timeout + 5))
launcher_deadline=$((timeout + 30))

refuse() {
    echo "two-hosts.sh: $*" >&2
    exit 2
}

fail() {
    echo "FAILED: $*"
    tail -v -n 20 "$run"/*.log
    echo "Still running:"
    processes_on_hosts | xargs --no-run-if-empty ps -o pid,stat,comm
    exit 1
}

processes_on_hosts() {
    local host
    for host in "${made_hosts[@]}"; do
        ip netns pids "$host"
    done
}

clean_up() {
    local host
    processes_on_hosts | xargs --no-run-if-empty kill -KILL || true
    for host in "${made_hosts[@]}"; do
        ip netns delete "$host"
    done
    rm -rf "$CLUSTER"
}

make_hosts() {
    local i
    echo "hosts: files" >nsswitch.conf
    echo "127.0.0.1 localhost" >hosts
    for i in 0 1; do
        ip netns add "${hosts[i]}"
        made_hosts+=("${hosts[i]}")
        echo "${addresses[i]} ${hosts[i]}" >>hosts
    done
    ip -n "${hosts[0]}" link add "$link" type veth peer name "$link" netns "${hosts[1]}"
    for i in 0 1; do
        ip -n "${hosts[i]}" address add "${addresses[i]}/24" dev "$link"
        # The launcher and its daemon wait for each other until TCP gives up: here after 13 s, not 15 minutes.
        ip netns exec "${hosts[i]}" sysctl --quiet net.ipv4.tcp_retries2=5
        ip -n "${hosts[i]}" link set lo up
        ip -n "${hosts[i]}" link set "$link" up
    done
}

find_launcher() {
    local program
    program=$(sed -n 's/^MPIEXEC_EXECUTABLE:[A-Z]*=//p' "$build/CMakeCache.txt")
    [[ $("$program" --version) =~ Open\ MPI|OpenRTE ]] || refuse "it needs a build with Open MPI, but this has $program"
    launcher=("$program" --allow-run-as-root --bind-to none --mca plm_rsh_agent "$CLUSTER/on-host.sh" --mca pml ob1
        --mca btl "tcp,vader,self" --mca btl_tcp_if_include "$link" --mca oob_tcp_if_include "$link")
}

# A launcher cannot bring back what a rank says or returns once that is cut off, so each rank writes its own. While
# the file `hold` is there the launcher hears of no exit, and so kills no rank: each has to end by itself.
# shellcheck disable=SC2016
recording_rank=(bash -c '
    record=$0/rank-$OMPI_COMM_WORLD_RANK
    "$@" &>"$record.log"
    status=$?
    echo "$status" >>"$0/statuses"
    while [[ -e $0/hold ]]; do sleep 0.1; done
    exit "$status"')

# start NAME HOST_COUNT RANKS OPTION...: trains in the background, in the folder NAME, which becomes `run`.
start() {
    local places=${hosts[0]}:$(($3 / $2))
    (($2 == 1)) || places+=,${hosts[1]}:$(($3 / $2))
    run=$1 ranks=$3 started=$EPOCHREALTIME
    mkdir "$run"
    local line=("${launcher[@]}" --host "$places" -n "$ranks" "${recording_rank[@]}" "$run" "$oarlock" train
        --device cpu --dtype f32 --threads 1 --data text.txt --seq-len 32 --batch 8 --steps "$steps" --out "$run/out"
        "${@:4}")
    ./on-host.sh "${hosts[0]}" exec "${line[@]@Q}" </dev/null &>"$run/launcher.log" &
    launcher_pid=$!
}

elapsed() {
    jq --null-input "($EPOCHREALTIME - $started) * 10 | round / 10"
}

# within SECONDS WHAT COMMAND...: the command must succeed no later than that after `started`.
within() {
    until "${@:3}"; do
        ((${EPOCHREALTIME/./} - ${started/./} < $1 * 1000000)) || fail "$run: after $1 s, still waiting for $2"
        sleep 0.05
    done
}

no_process_is_left() {
    [[ ! -d /proc/$launcher_pid && -z $(processes_on_hosts) ]]
}

# finish SECONDS: waits for every process of the run to end, and sets `launcher_status`.
finish() {
    within "$1" "every process to end" no_process_is_left
    launcher_status=0
    wait "$launcher_pid" || launcher_status=$?
}

train() {
    start "$@"
    finish 120
    ((launcher_status == 0)) || fail "$run: the launcher's status is $launcher_status"
    grep -qE "on $2 hosts?\b" "$run/rank-0.log" || fail "$run: the job does not say that it is on $2 host(s)"
}

metrics_of() {
    jq --compact-output 'select(has("loss")) | [.step, .loss, .grad_norm]' "$1/out/metrics.jsonl"
}

# Sums are taken in rank order whatever carries them, so nothing may differ, to the last bit.
expect_one_host_result() {
    local reference=one-host-$ranks
    [[ $(metrics_of "$run" | wc -l) == "$steps" ]] || fail "$run: expected $steps steps"
    diff <(metrics_of "$reference") <(metrics_of "$run") || fail "$run: the losses differ from one host's"
    cmp {"$reference","$run"}/out/model/model.safetensors || fail "$run: the weights differ from one host's"
}

bytes_over_link() {
    ip -n "${hosts[1]}" -json -statistics link show "$link" | jq '.[0].stats64.tx.bytes'
}

check_training() {
    local before sent
    train "one-host-$1" 1 "$1"
    before=$(bytes_over_link)
    train "two-hosts-$1" 2 "$1"
    expect_one_host_result
    sent=$(($(bytes_over_link) - before))
    ((sent > $(stat --format=%s "$run/out/model/model.safetensors"))) || fail "$run: only $sent bytes crossed the link"
    echo "$1 ranks: one host's losses and weights, with $((sent >> 20)) MiB sent by the second host ($(elapsed) s)"
}

check_recovery() {
    local faults="rank=$(($1 - 1)),step=3,at=backward,kind=launch;rank=0,step=7,at=collective,kind=launch,skip=1"
    OARLOCK_FAULT=$faults train "faults-$1" 2 "$1"
    [[ $(jq 'select(.event == "recovered") | .step' "$run/out/metrics.jsonl" | xargs) == "3 7" ]] ||
        fail "$run: expected recoveries in steps 3 and 7"
    expect_one_host_result
    echo "$1 ranks: the same after a fault on each host ($(elapsed) s)"
}

has_lines() {
    [[ -e $2 ]] && (($(wc -l <"$2") >= $1))
}

# The command prints one message for each side of a cut, which must name a rank on the other.
expect_lost_ranks_named() {
    local side other rank half=$((ranks / 2)) said pattern
    for side in 0 1; do
        other=$((1 - side)) said=
        for ((rank = side * half; rank < (side + 1) * half; rank++)); do
            said+=$(<"$run/rank-$rank.log")
        done
        pattern="rank ([0-9]+) \(${hosts[other]}\) has sent no heartbeat"
        [[ $said =~ $pattern && $((BASH_REMATCH[1] / half)) == "$other" ]] ||
            fail "$run: no rank on ${hosts[side]} names one on ${hosts[other]}"
    done
    [[ $(jq --raw-output .kind "$run/out/error.json") == rank_lost ]] || fail "$run: error.json tells of no lost rank"
}

check_cut() {
    local ranks_seconds
    start "cut-$1" 2 "$1" --steps 1000000 --timeout "$timeout"
    touch "$run/hold"
    within 60 "the first steps" has_lines 3 "$run/out/metrics.jsonl"
    ip -n "${hosts[1]}" link set "$link" down
    started=$EPOCHREALTIME
    within "$ranks_deadline" "every rank to end" has_lines "$ranks" "$run/statuses"
    ranks_seconds=$(elapsed)
    rm "$run/hold"
    finish "$launcher_deadline"
    [[ $(sort -u "$run/statuses") == 1 ]] || fail "$run: the ranks' statuses are $(xargs <"$run/statuses"), not all 1"
    ((launcher_status != 0)) || fail "$run: the launcher's status is 0"
    expect_lost_ranks_named
    echo "$1 ranks: with a timeout of $timeout s, all had ended $ranks_seconds s after the cut," \
        "and the launcher after $(elapsed) s"
    ip -n "${hosts[1]}" link set "$link" up
}

((EUID == 0)) || refuse "making network namespaces needs root"
[[ -x $oarlock ]] || refuse "$oarlock is missing: build first, or name the build folder"
hash ip jq ps sysctl unshare || refuse "it needs Debian's iproute2, jq, procps and util-linux, or their equivalents"

made_hosts=()
CLUSTER=$(mktemp -d)
export CLUSTER TMPDIR=$CLUSTER LC_ALL=C
unset OARLOCK_FAULT
trap clean_up EXIT
cd "$CLUSTER"
# Launchers split their agent's path at spaces, which the project's may have.
cp "$here/on-host.sh" .
seq 20000 >text.txt
find_launcher
make_hosts
for count in 2 4; do
    check_training "$count"
    check_recovery "$count"
    check_cut "$count"
done
echo "Passed in $SECONDS s."
