# shellcheck shell=bash disable=SC2153,SC2154,SC2034 # run.sh and the scripts of tests/tools share the variables
# The fault-injection tests that run.sh starts. Each stops at the first run that hangs, leaves a process or ends wrongly.

# shellcheck source=/dev/null
source "$here/injecting.sh"
read -ra devices <<<"$DEVICES"

# use_device cpu|sim
use_device() {
    # A pipeline's default micro-batch would be too small to halve.
    quick+=(--device "${1/sim/cuda}" --micro-batch 4)
}

# Each pair is tried in all four layouts in rotation. A pair's ranks are the first, the second and the last.
test_cross() {
    local device pair rank ranks index runs=0
    for device in "${devices[@]}"; do
        use_device "$device"
        prepare_steps 3 8
        index=0
        [[ $device == cpu ]] || index=2
        for pair in "${pairs[@]}"; do
            for rank in 0 1 -1; do
                use_layout $((index++))
                ((ranks > 2)) || ranks=4
                ((rank >= 0)) || rank=$((ranks - 1))
                echo "$device, ${layout[*]}, $pair, rank $rank"
                inject_and_check "$ranks" "$pair" "$rank"
                ((++runs))
            done
        done
    done
    echo "all $runs runs ended as they should, in $SECONDS s"
}

# pick VARIABLE CHOICE...: in this shell, since a subshell would not advance the seeded sequence.
pick() {
    local choices=("${@:2}")
    printf -v "$1" %s "${choices[RANDOM % ${#choices[@]}]}"
}

# Fewer than a step of the tiny model gives, so that faults do not pile up beyond the retries that are allowed.
declare -A chances=([forward:launch]=20 [forward:oom]=20 [backward:launch]=30 [backward:oom]=20 [collective:launch]=4
    [optimizer:launch]=6 [forward:sticky]=20 [backward:sticky]=30 [collective:sticky]=4 [optimizer:sticky]=6
    [forward:stall]=40 [backward:stall]=50 [collective:stall]=4 [optimizer:stall]=6 [forward:kill]=40
    [backward:kill]=50 [collective:kill]=4 [optimizer:kill]=6 [collective:mismatch]=4)

# draw_faults RANKS STEPS HALVINGS: sets `drawn` to one or two recoverable faults for each step, and `nan_steps`.
draw_faults() {
    local ranks=$1 halvings=$3 step pair rank skip moment
    drawn=() nan_steps=()
    for ((step = 1; step <= $2; step++)); do
        pick pair {forward,backward,collective,optimizer}:launch{,,,} {forward,backward}:{nan,oom}
        case $pair in
        *:oom) ((halvings-- > 0)) || pair=${pair%:*}:launch ;;
        *:nan) ((step % 2 == 0)) || pair=${pair%:*}:launch ;;
        esac
        [[ $pair != *:nan ]] || nan_steps+=("$step")
        rank=$((RANDOM % ranks)) skip=$((RANDOM % ${chances[$pair]:-1}))
        moment="step=$step,at=${pair%:*},kind=${pair#*:},skip=$skip"
        drawn+=("rank=$rank,$moment")
        if [[ $pair == *:launch ]] && ((ranks > 1 && RANDOM % 4 == 0)); then
            drawn+=("rank=$(((rank + 1 + RANDOM % (ranks - 1)) % ranks)),$moment")
            ((++simultaneous))
        fi
    done
}

# A run of many recoverable faults. Half of the runs have no lack of memory, and so must give the very same bits.
soak_recoveries() {
    local ranks=$1 steps=$2 halvings=$((RANDOM % 2 * 2)) skipped
    prepare_steps "$steps" $((4 * ranks))
    draw_faults "$ranks" "$steps" "$halvings"
    inject "$ranks" "$(IFS=';' && echo "${drawn[*]}")"
    expect_status 0
    # A NaN is lost with its attempt if the update before it has failed on another rank.
    mapfile -t skipped < <(jq 'select(.event == "skipped").step' out/metrics.jsonl)
    expect_json "(events(\"skipped\") | map(.step)) - [$(IFS=, && echo "${nan_steps[*]}")] == []" out/metrics.jsonl
    expect_recovery "${skipped[@]}"
    grep -q micro_batch out/metrics.jsonl || ((++exact_runs))
    injected=$((injected + ${#drawn[@]}))
    handled=$((handled + ${#skipped[@]} + $(jq --slurp 'map(.attempts) | add' out/metrics.jsonl)))
}

# A run with one fault that ends it.
soak_ending() {
    local ranks=$1 pair
    pick pair "${pairs[@]}"
    until ends_the_job "$pair"; do
        pick pair "${pairs[@]}"
    done
    local rank=$((RANDOM % ranks)) skip=$((RANDOM % ${chances[$pair]:-1}))
    # A pipeline's stage may send only twice in a step, and a later chance would be in the next one.
    [[ $pair != collective:* || ${layout[*]} != *"--pp 2"* ]] || skip=$((skip % 2))
    prepare_steps 3 $((4 * ranks))
    inject_and_check "$ranks" "$pair" "$rank" "$skip"
    ((++endings))
}

test_soak() {
    local injected=0 handled=0 simultaneous=0 runs=0 exact_runs=0 endings=0 device ranks split
    RANDOM=$SEED
    while ((handled < FAULTS)); do
        device=${devices[runs++ % ${#devices[@]}]}
        use_device "$device"
        pick OARLOCK_SIM_ORDER eager late newest random
        export OARLOCK_SIM_ORDER OARLOCK_SIM_SEED=$RANDOM
        pick ranks 1 2 2 3 4 4 5
        layout=(--zero $((RANDOM % 4)))
        if ((ranks % 2 == 0)); then
            pick split --tp --pp
            layout+=("$split" $((1 + RANDOM % 2)))
        fi
        echo "run $runs: $device, $ranks ranks, ${layout[*]}, $handled faults so far"
        soak_recoveries "$ranks" 30
        ((ranks == 1)) || soak_ending "$ranks"
    done
    echo "seed $SEED: $injected recoverable faults in $runs runs, $simultaneous times on two ranks at one moment."
    echo "They made $handled errors and skipped steps. $exact_runs runs had the same bits as one with no fault, and"
    echo "the rest, whose micro-batch changed, were within $rounding."
    echo "$endings more faults ended their runs as they should."
    echo "No hang, no wrong weight and no process left, in $SECONDS s."
}
