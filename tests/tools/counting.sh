# shellcheck shell=bash disable=SC2154,SC2016 # run.sh sets the variables, and jq has its own
# What the command's own loop asks of a GPU, on the simulator.

# Two runs differ only by steady steps, with their metrics and the votes on saving and stopping.
test_steady_steps() {
    local steps
    for steps in 3 7; do
        OARLOCK_SIM_COUNTS=$PWD/counts-$steps train 2 --data text.txt --steps "$steps" --batch 4 --micro-batch 1 \
            --out "out-$steps"
    done
    expect_json 'def more(key): (.[2:] | map(.[key]) | add) - (.[:2] | map(.[key]) | add);
        length == 4 and more("host_waits") == 2 * 4 and more("allocations") == 0
        and map(.communicators) == [1, 1, 1, 1] and (map(.rank) | sort) == [0, 0, 1, 1]
        and (more("launches") / (2 * 4) | . > 100 and . < 300)' counts-3 counts-7
}

# Validations take the buffers that hold the next batch, and the last batch of an epoch is short.
test_reading_ahead() {
    local options=(--data held-out.txt --val-data text.txt --eval-tokens 48 --eval-every 2 --batch 3 --lr 0.02)
    without_checkpoints
    train 1 "${options[@]}" --trace trace.json
    train 1 "${options[@]}" --device cpu --out plain
    expect_json 'steps | map(.loss) | length == 8 and (.[4:] as $plain | .[:4] | all_near($plain; 1e-4))' \
        out/metrics.jsonl plain/metrics.jsonl
    expect_json '.[0].traceEvents | map(select(.name == "next batch" or .name == "optimizer"))
        | group_by(.tid) | map(sort_by(.ts) | map(.name[:1]) | add) | any(. == "nononoo")' trace.json
}
