# shellcheck shell=bash disable=SC2154,SC2016,SC2034 # run.sh and injecting.sh share the variables, and jq has its own
# Calls to files and to MPI that are slow, which costs nothing, or that never return, which ends the job.

# shellcheck source=/dev/null
source "$here/injecting.sh"

export ASAN_OPTIONS+=:verify_asan_link_order=0
run=("$OARLOCK" "${quick[@]}" --data text.txt --steps 4 --timeout 1 --out "$PWD/out")

# with_stalls STALLS_OF_RANK_0 STALLS_OF_RANK_1 WORD...: two ranks, all of whose stalls must happen. See stalls.c.
with_stalls() {
    local rank=(-n 1 "${passing_status[@]}" env LD_PRELOAD="$STALLS_LIBRARY")
    rm -f stalled
    watch_launcher "${rank[@]}" STALLS="$1" "${@:3}" : "${rank[@]}" STALLS="$2" "${@:3}"
    launched_ranks=2
    [[ $(sort stalled) == "$(tr ';' '\n' <<<"$1;$2" | awk 'NF { print $1 }' | sort)" ]] ||
        fail "only these calls were held up: $(xargs <stalled)"
}

# alone_with_stalls STALLS WORD...
alone_with_stalls() {
    rm -rf out stalled
    launch 1 "${noting_status[@]}" env LD_PRELOAD="$STALLS_LIBRARY" STALLS="$1" "${@:2}"
    [[ -s stalled ]] || fail "no call was held up"
}

expect_success() {
    ((launcher_status == 0)) || fail "the launcher gave $launcher_status"
    expect_status 0
}

# expect_ended TEXT
expect_ended() {
    if ((launcher_status == 0)) || ! grep -qx 1 statuses || ! grep -aqF -- "$1" stderr; then
        fail "expected status 1 and '$1', got $launcher_status from the launcher, and $(xargs <statuses)"
    fi
}

test_slow_file_calls() {
    train 2 --data text.txt --steps 4 --save-every 2 --out unhindered
    with_stalls "mkdir /out 1.6; fsync metrics.jsonl 1.6; rename step-4 1.6; fsync model.safetensors 1.6" \
        "fsync step-2.partial/shard 1.6" "${run[@]}" --save-every 2
    expect_success
    cmp {out,unhindered}/model/model.safetensors || fail "the weights changed"
}

test_dead_disk() {
    export OARLOCK_IO_TIMEOUT=1.5
    with_stalls "" "fsync step-2.partial/shard 999" "${run[@]}" --save-every 2 --steps 1000000
    expect_fatal_report
    expect_json '.[0] | .kind == "timeout" and .rank == 1
        and (.message | test("sync .*/step-2.partial/shard-00001.safetensors has not returned for 1.5 s"))' out/error.json

    alone_with_stalls "fsync step-2.partial/shard 999" "${run[@]}" --save-every 2
    expect_failure
    expect_once stderr "shard-00000.safetensors has not returned"

    # This has no job, and so no monitor.
    alone_with_stalls "fflush stdout 999" "$OARLOCK" --version
    expect_status 1
    expect_once stderr "write standard output, $(pwd -P)/stdout has not returned"
}

test_rank_freezes_while_another_writes() {
    with_stalls "fsync step-2.partial/shard 999" "fsync step-2.partial/shard stop" "${run[@]}" --save-every 2
    expect_ended "rank 1 ($(hostname)) has sent no heartbeat for 1 s"
}

# A pager may hold up one process for as long as its reader likes.
test_paused_output() {
    OARLOCK_IO_TIMEOUT=0.5 LD_PRELOAD=$STALLS_LIBRARY STALLS="fflush stdout 1.5" "${run[@]}" | cat >stdout ||
        fail "the run was ended"
    [[ -s stalled ]] || fail "no call was held up"
    with_stalls "fflush stdout 1.6" "" "${run[@]}"
    expect_success
}

test_frozen_start() {
    OARLOCK_MPI_TIMEOUT=2 with_stalls "" "MPI_Init_thread - stop" "$RECOVER"
    expect_ended "rank 0 ($(hostname)): MPI_Init_thread: timeout"
    OARLOCK_MPI_TIMEOUT=soon refuses 1 'OARLOCK_MPI_TIMEOUT is "soon"' --data text.txt
}

test_start_follows_timeout() {
    with_stalls "MPI_Init_thread - stop" "" "${run[@]}" --timeout=0.5
    expect_ended "this rank has waited for 11 s"
}

test_frozen_end() {
    export OARLOCK_MPI_TIMEOUT=4
    with_stalls "" "MPI_Finalize - stop" "${run[@]}"
    expect_success
    expect_once stderr "rank 0 ($(hostname)): MPI_Finalize: timeout"
    [[ -s out/model/model.safetensors ]] || fail "there is no model"
}

test_frozen_exit_handlers() {
    export OARLOCK_MPI_TIMEOUT=4
    with_stalls "first_handler - 999" "last_handler - stop" "${run[@]}"
    expect_success
    expect_once stderr "an exit handler has not returned"
    # A program that leaves MPI to the library's own exit handler has not finished before that.
    with_stalls "" "first_handler - stop" "$RECOVER"
    expect_ended "rank 1 has not finished, and is frozen"
}

test_late_rank_is_waited_for() {
    OARLOCK_MPI_TIMEOUT=4 with_stalls "fflush stdout 5.5" "" "$OARLOCK" --version
    expect_success
    [[ ! -s stderr ]] || fail "something was reported"
    # A program's own handlers may be saving its results, before MPI has ended or after.
    OARLOCK_MPI_TIMEOUT=4 with_stalls "first_handler - 4.5" "last_handler - 7.5" "$RECOVER"
    expect_success
    ! grep -a timeout stderr || fail "a handler was cut short"
}
