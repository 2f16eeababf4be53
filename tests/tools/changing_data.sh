# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# Data that differs between ranks, or changes during a run.

# shellcheck source=tests/tools/data.sh
source "$here/data.sh"

# on_two_hosts ARGUMENT...: ranks 1 and 2 have the files in other-host.
on_two_hosts() {
    local rank=("${noting_status[@]}" "$OARLOCK" "$@")
    launch 3 "$MPIEXEC" -n 1 "${rank[@]}" : -n 2 env --chdir=other-host "${rank[@]}"
}

# overwrite FILE OFFSET TEXT: its size and its time stay.
overwrite() {
    touch --reference="$1" ../time
    printf %s "$3" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none
    touch --reference=../time "$1"
}

test_stale_data() {
    write_toy_model
    # Three chunks, so that each rank hashes some.
    seq 100000 >long.txt
    oarlock 1 tokenize --model toy --data long.txt --out long.npy
    mkdir other-host
    cp -a toy long.* text.txt other-host
    local toy=(--model toy --from-scratch --seq-len 16 --steps 1 --out "$PWD/out") offset
    on_two_hosts "${quick[@]}" "${toy[@]}" --data long.txt long.npy
    expect_status 0
    train 1 "${toy[@]}" --data long.txt long.npy --out alone
    expect_same_metrics out alone 1e-5
    cp -r alone other-host
    rm -r out

    for offset in 100000 300000 580000; do
        cp -a long.* other-host
        overwrite other-host/long.txt $offset x
        overwrite other-host/long.npy $((2 * offset - 20000)) x
        expect_refusal "long.npy is not the same here as on rank 0" on_two_hosts "${quick[@]}" "${toy[@]}" --data long.npy
        grep -q '^oarlock: rank [12] ' stderr || fail "the rank is not named"
    done
    local stale="long.txt is not the same here as on rank 0"
    expect_refusal "$stale" on_two_hosts "${quick[@]}" "${toy[@]}" --data long.txt
    expect_refusal "$stale" on_two_hosts "${quick[@]}" "${toy[@]}" --data text.txt --val-data long.txt
    expect_refusal "$stale" on_two_hosts verify --device cpu "${toy[@]}" --data "$PWD/text.txt" long.txt
    expect_refusal "$stale" on_two_hosts eval --device cpu --model alone/model --data long.txt
    expect_refusal "$stale" on_two_hosts tokenize --model toy --data long.txt --out "$PWD/ids.npy"
}

# change_during RANKS CHANGE OPTION...: starts a long run, and calls CHANGE once that has taken a step.
change_during() {
    rm -rf out
    (
        until grep -qs '"loss"' out/metrics.jsonl; do sleep 0.05; done
        $2
    ) &
    local changer=$!
    oarlock "$1" "${quick[@]}" "${@:3}" --steps 1000000 --max-time 30s
    kill "$changer" 2>/dev/null || true
    expect_failure
}

rewrite_text() {
    overwrite text.txt 800 CHANGED
}

cut_validation() {
    : >held-out.txt
}

test_rewritten_data() {
    local run=(--data text.txt --batch 2 --lr 1e-3 --schedule constant --warmup 0) steps
    cp text.txt original.txt
    change_during 2 rewrite_text "${run[@]}"
    expect_once stderr "text.txt has changed"
    steps=$(jq --slurp 'map(select(.loss).step) | max' out/metrics.jsonl)
    [[ -d out/checkpoints/step-$steps ]] || fail "step $steps was not saved"
    cp original.txt text.txt
    oarlock 2 "${quick[@]}" "${run[@]}" --steps 1000000 --max-time 0.001s
    expect_status 75
    train 2 "${run[@]}" --steps $((steps + 1)) --out unbroken
    expect_same_metrics out unbroken 0

    change_during 1 cut_validation "${run[@]}" --val-data held-out.txt --eval-every 5
    expect_once stderr "held-out.txt has changed"
    compgen -G 'out/checkpoints/step-*' >/dev/null || fail "there is no checkpoint"
}

# The text is truncated while it is being tokenized, which is once its first chunk is in the cache.
test_truncated_at_start() {
    write_toy_model
    seq 3000000 >long.txt
    (
        until compgen -G 'out/cache/*.tokens' >/dev/null; do sleep 0.005; done
        : >long.txt
    ) &
    oarlock 1 "${quick[@]}" --model toy --from-scratch --data long.txt --steps 1
    kill $! 2>/dev/null || true
    expect_status 2
    expect_once stderr "long.txt has changed"
}
