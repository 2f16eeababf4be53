// Every rank sends a message to every other, if only an empty one, so that none finishes before all have
// begun. NCCL promises no more than that.
#include "tests/sim/transfer.h"

#include <cstring>

#include "tests/sim/gate.h"
#include "tests/sim/memory.h"
#include "tests/sim/reduction.h"

namespace sim {

size_t Transfer::part_bytes() const {
    return count * element_bytes(type);
}

size_t Transfer::send_bytes() const {
    if (kind == OLK_SIM_RECEIVE || (kind == OLK_SIM_BROADCAST && rank != peer))
        return 0;
    return part_bytes() * (kind == OLK_SIM_REDUCE_SCATTER ? ranks : 1);
}

size_t Transfer::receive_bytes() const {
    if (kind == OLK_SIM_SEND)
        return 0;
    return part_bytes() * (kind == OLK_SIM_ALL_GATHER ? ranks : 1);
}

ncclResult_t Transfer::check(int device) const {
    if (!element_bytes(type) || (op != ncclSum && op != ncclMax && op != ncclMin))
        return SIM_REFUSE(ncclInvalidArgument, "type %d with reduction %d is not simulated", type, op);
    if (peer < 0 || peer >= ranks)
        return SIM_REFUSE(ncclInvalidArgument, "there is no rank %d among %d", peer, ranks);
    if ((send_bytes() && !check_device_range(send, send_bytes(), device, "the input")) ||
        (receive_bytes() && !check_device_range(receive, receive_bytes(), device, "the output")))
        return ncclInvalidArgument;

    uintptr_t input = uintptr_t(send), output = uintptr_t(receive), own_part = rank * part_bytes();
    bool overlap = send_bytes() && input < output + receive_bytes() && output < input + send_bytes();
    bool in_place = input + (kind == OLK_SIM_REDUCE_SCATTER ? own_part : 0) ==
                    output + (kind == OLK_SIM_ALL_GATHER ? own_part : 0);
    if (overlap && !in_place)
        return SIM_REFUSE(ncclInvalidArgument, "the input and the output overlap, but are not in place");
    return ncclSuccess;
}

std::string Transfer::label() const {
    std::string what = "message";
    if (kind == OLK_SIM_ALL_REDUCE)
        what = "all-reduce with op " + std::to_string(op);
    else if (kind == OLK_SIM_REDUCE_SCATTER)
        what = "reduce-scatter with op " + std::to_string(op);
    else if (kind == OLK_SIM_ALL_GATHER)
        what = "all-gather";
    else if (kind == OLK_SIM_BROADCAST)
        what = "broadcast from rank " + std::to_string(peer);
    return what + " of " + std::to_string(count) + " elements of type " + std::to_string(type);
}

void Transfer::begin(Mailbox &mailbox) const {
    auto part = [&](size_t index) {
        if (!send_bytes())
            return Message{label(), {}};
        return Message{label(), {static_cast<const char *>(send) + index * part_bytes(), part_bytes()}};
    };
    if (kind == OLK_SIM_SEND || kind == OLK_SIM_RECEIVE)
        mailbox.post(peer, kind == OLK_SIM_SEND ? Topic::sent_data : Topic::ready_to_receive, part(0));
    else
        for (int to = 0; to < ranks; to++)
            mailbox.post(to, Topic::collective, part(kind == OLK_SIM_REDUCE_SCATTER ? to : 0));
    spoil_output();
}

void Transfer::spoil_output() const {
    fill_with_garbage(receive, receive_bytes());
}

bool Transfer::agrees_with(const Message &message, int from) const {
    return message.label == label() ||
           SIM_REFUSE(false, "rank %d's %s met rank %d's %s; the output is garbage", rank, label().c_str(),
                      from, message.label.c_str());
}

// As in a ring all-reduce, each slice's sum starts at another rank, and its bits depend on where an element
// lies.
void Transfer::reduce(const std::vector<Message> &parts) const {
    int slices = kind == OLK_SIM_ALL_REDUCE ? ranks : 1;
    for (int slice = 0; slice < slices; slice++) {
        size_t first = count * slice / slices, length = count * (slice + 1) / slices - first;
        size_t offset = first * element_bytes(type);
        int owner = kind == OLK_SIM_ALL_REDUCE ? slice : rank;
        auto part = [&](int hop) { return &parts[(owner + hop) % ranks].payload[offset]; };
        char *total = static_cast<char *>(receive) + offset;
        memcpy(total, part(1), length * element_bytes(type));
        for (int hop = 2; hop <= ranks; hop++)
            reduce_into(total, part(hop), length, type, op);
    }
}

void Transfer::deliver(const std::vector<Message> &parts) const {
    if (kind == OLK_SIM_ALL_REDUCE || kind == OLK_SIM_REDUCE_SCATTER)
        return reduce(parts);
    char *output = static_cast<char *>(receive);
    for (const Message &part : parts)
        output += part.payload.copy(output, part.payload.size());
}

void Transfer::try_to_finish(Mailbox &mailbox) {
    bool paired = kind == OLK_SIM_SEND || kind == OLK_SIM_RECEIVE;
    Topic topic = Topic::collective;
    if (paired)
        topic = kind == OLK_SIM_SEND ? Topic::ready_to_receive : Topic::sent_data;
    int first = paired ? peer : 0, end = paired ? peer + 1 : ranks;
    for (int from = first; from < end; from++)
        if (mailbox.inbox(from, topic).empty())
            return;

    std::vector<Message> parts;
    bool agreed = true;
    for (int from = first; from < end; from++) {
        parts.push_back(std::move(mailbox.inbox(from, topic).front()));
        mailbox.inbox(from, topic).pop_front();
        agreed = agreed && agrees_with(parts.back(), from);
    }
    if (agreed && receive_bytes())
        deliver(parts);
    finished = true;
}

} // namespace sim
