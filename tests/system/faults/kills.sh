# shellcheck shell=bash disable=SC2154 # run.sh sets the variables
# Kills a run that saves at every second step and validates at every third, at seeded random moments, and runs
# the same command again.

latest_checkpoint() {
    find out/checkpoints -maxdepth 1 -regex '.*/step-[0-9]+' -printf '%f\n' 2>/dev/null | cut -d- -f2 | sort -n | tail -n 1
}

# The victim is one rank or both. Three times in four it is killed within 50 ms of a step's line, which is when that
# step is being saved, and else at any time in the first second, start-up included.
kill_once() {
    local victims=$((RANDOM % 3)) early=$((RANDOM % 4 == 0)) share=$((RANDOM % 1000)) ranks
    rm -f pids
    # shellcheck disable=SC2016
    "$MPIEXEC" -n 2 bash -c 'echo $$ >>pids; exec "$@"' - "$OARLOCK" "${quick[@]}" "$@" >stdout 2>stderr </dev/null &
    local launcher=$!
    until [[ -s pids && $(wc -l <pids) == 2 ]] && { ((early)) || grep -qs '^step ' stderr; }; do
        kill -0 $launcher 2>/dev/null || fail "the run ended by itself"
        sleep 0.005
    done
    sleep "$(printf 0.%06d $((share * (early ? 1000 : 50))))"
    mapfile -t ranks <pids
    ((victims == 2)) || ranks=("${ranks[victims]}")
    kill -KILL "${ranks[@]}"
    wait $launcher || true
}

# best_export FILE FOLDER: exports the checkpoint that those closing lines name as the best, and prints its step.
best_export() {
    "$OARLOCK" export "$(tr -d '\r' <"$1" | sed -n 's/^best: .*, in //p')" --out "$2" | sed 's/.* //'
}

test_kills() {
    RANDOM=$SEED
    write_config tiny '.hidden_size = 128 | .intermediate_size = 512'
    local run=(--data text.txt --steps 1000000 --schedule constant --warmup 0 --lr 1e-3 --dropout 0.1 --zero 3 --progress lines
        --val-data held-out.txt --eval-every 3)
    local round before=0 after announced drafts=0
    for ((round = 1; round <= FAULTS; round++)); do
        kill_once "${run[@]}" --save-every 2 --keep 1
        after=$(latest_checkpoint)
        announced=$(jq -Rn '[inputs | fromjson? | select(.event == "saved").step] | max // 0' out/metrics.jsonl 2>/dev/null || echo 0)
        ((${after:=0} >= before && after >= announced)) || fail "kill $round left step $after, after $before and $announced"
        ! grep -q damaged stderr || fail "kill $((round - 1)) left a damaged checkpoint"
        ! grep -q "is no longer in" stderr || fail "kill $((round - 1)) lost the best checkpoint"
        ! compgen -G 'out/checkpoints/*.partial' >/dev/null || drafts=$((drafts + 1))
        before=$after
    done

    # With its time up a job takes one step. The last must be one that the unbroken run validates in any case.
    local last=$((before / 3 * 3 + 3)) step
    for ((step = before; step < last; step++)); do
        SLURM_JOB_END_TIME=1 oarlock 2 "${quick[@]}" "${run[@]}"
        expect_status 75
    done
    expect_json "steps | map(.step) == [range(1; $last + 1)]" out/metrics.jsonl
    mv stdout stopped
    oarlock 1 export out --out out/model
    train 2 "${run[@]}" --steps "$last" --out unbroken
    expect_same_metrics out unbroken 0
    cmp {out,unbroken}/model/model.safetensors || fail "the weights are not those of an unbroken run"
    local best
    best=$(best_export stdout unbroken-best)
    [[ $(best_export stopped best) == "$best" ]] || fail "the best step is not an unbroken run's $best"
    cmp {best,unbroken-best}/model.safetensors || fail "the best weights are not those of an unbroken run"
    echo "$FAULTS kills, $drafts of them inside a save or a removal: nothing lost, and an unbroken run's bits at step $last and at the best, step $best"
}
