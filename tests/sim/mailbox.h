// Messages between the ranks of one communicator, on one machine. No call blocks.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

namespace sim {

// Messages from one rank on one topic arrive in order.
enum class Topic : uint32_t {
    greeting,
    collective,
    sent_data,
    ready_to_receive,
    count
};

struct Message {
    std::string label; // what the sender thinks is happening
    std::string payload;
};

class Mailbox {
  public:
    // The name is the same on all ranks, and unique on the machine.
    Mailbox(std::string group_name, int own_rank, int ranks);
    Mailbox(const Mailbox &) = delete;
    ~Mailbox();

    // False if another process has taken this rank.
    bool listen();

    // A message to a rank that has gone is lost without a word.
    void post(int to, Topic topic, const Message &message);

    // Connects, sends and receives whatever it can.
    void pump();

    bool all_sent() const;
    bool has_mail() const;
    std::deque<Message> &inbox(int from, Topic topic);

  private:
    struct Link {
        int socket = -1;
        std::string bytes{};
        size_t sent = 0;
    };

    void flush(int to);
    bool receive(Link &link);

    std::string name;
    int rank;
    int listener = -1;
    std::vector<Link> outgoing, incoming;
    std::vector<std::array<std::deque<Message>, size_t(Topic::count)>> inboxes;
};

} // namespace sim
