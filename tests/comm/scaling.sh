# shellcheck shell=bash disable=SC2154,SC2016 # run.sh sets the variables, and jq has its own
# Checks how the command's MPI traffic grows with its ranks. traffic.c does the counting.

# count_traffic FILE RANKS OPTION...: a run that leaves a line for each rank in FILE.
count_traffic() {
    launch "$2" "$MPIEXEC" -n "$2" "${noting_status[@]}" env LD_PRELOAD="$TRAFFIC_LIBRARY" TRAFFIC="$PWD/$1" \
        OARLOCK_SIM_DEVICES="$2" "$OARLOCK" "${quick[@]}" --data text.txt --out "out-$1" --timeout 300 "${@:3}"
    expect_status 0
    expect_json "length == $2" "$1"
}

# expect_logarithmic FILE MESSAGES: for each doubling of the ranks, no rank sends and receives more than that many
# messages in a step, or has more than two peers. Each of the command's two jobs sends a heartbeat a second.
expect_logarithmic() {
    jq --slurp --compact-output '{ranks: length, step_messages: map(.step_messages) | max, peers: map(.peers) | max}' "$1"
    expect_json '(length | log2 | ceil) as $doublings | all(
        .step_messages > 0 and .step_messages <= '"$2"' * $doublings and .peers > 0 and .peers <= 2 * $doublings
        and .monitor_messages <= 2 * (2 + .seconds))' "$1"
}

# On a GPU, MPI carries only control messages. Under ZeRO 1 this model's step has 8 collectives on the GPU, each with
# a signature each way. The step has one vote and the loop another, on stopping; each needs signatures and a tree.
messages_in_a_step=$((8 * 2 + 2 * (2 + 2)))

test_control_messages() {
    local ranks
    for ranks in 4 7 16; do
        count_traffic "$ranks" "$ranks" --steps 2 --batch "$ranks"
        expect_logarithmic "$ranks" "$messages_in_a_step"
    done
}

test_control_messages_on_64() {
    count_traffic 64 64 --steps 2 --batch 64
    expect_logarithmic 64 "$messages_in_a_step"
}

# With a learning rate of zero the weights keep their initial values, so every layout must write the same file.
test_export_bytes() {
    local tied layout weights run=(--steps 1 --batch 4 --lr 0)
    without_checkpoints
    for tied in false true; do
        write_config tiny ".tie_word_embeddings = $tied | .hidden_size = 128 | .intermediate_size = 1001
            | .vocab_size = 9001"
        train 1 --data text.txt "${run[@]}" --out "alone-$tied"
        weights=$(stat --format %s "alone-$tied/model/model.safetensors")
        # Each gives the ranks, the percentage of the weights that rank 0 lacks, and the options.
        local layouts=("4 0 --zero 0" "4 75 --zero 1" "3 67 --zero 2" "2 36 --pp 2" "8 84 --zero 3 --tp 2 --pp 2")
        [[ $tied == false ]] || layouts=("3 67 --tp 3" "2 0 --pp 2" "4 75 --zero 3 --tp 2")
        for layout in "${layouts[@]}"; do
            read -ra layout <<<"$layout"
            rm -rf traffic out-traffic
            count_traffic traffic "${layout[0]}" "${run[@]}" "${layout[@]:2}"
            cmp {"alone-$tied",out-traffic}/model/model.safetensors || fail "other bytes with ${layout[*]:2}"
            # The rest is signatures.
            expect_json "map(.export_bytes) | 100 * add / $weights - ${layout[1]} | . > -1 and . < 4" traffic
        done
    done
}

# Over TCP, rank 0 needs a file descriptor for each rank that sends it weights.
test_open_files() {
    ulimit -Sn 200
    count_traffic traffic 1 --steps 1
    expect_json ".[0].open_files == $(ulimit -Hn)" traffic
}
