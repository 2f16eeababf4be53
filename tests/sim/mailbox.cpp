// Carries messages over one Unix socket for each direction of each pair of ranks. The sockets have abstract
// names, so that a killed process leaves nothing behind.
#include "tests/sim/mailbox.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/sim/gate.h"

namespace sim {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

struct Header {
    int32_t from;
    Topic topic;
    uint64_t label_bytes, payload_bytes;
};

// `attach` is bind or connect. Returns -1 if that fails.
int open_socket(const std::string &name, int rank, int (*attach)(int, const sockaddr *, socklen_t)) {
    int descriptor = socket(AF_UNIX, SOCK_STREAM | socket_flags, 0);
    if (descriptor < 0)
        give_up("cannot create a socket: %m");
    sockaddr_un address{AF_UNIX, {}};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s/%d", name.c_str(), rank);
    if (attach(descriptor, reinterpret_cast<const sockaddr *>(&address), sizeof address) == 0)
        return descriptor;
    close(descriptor);
    return -1;
}

} // namespace

Mailbox::Mailbox(std::string group_name, int own_rank, int ranks)
    : name(std::move(group_name)), rank(own_rank), outgoing(ranks), inboxes(ranks) {}

Mailbox::~Mailbox() {
    for (const auto *links : {&outgoing, &incoming})
        for (const Link &link : *links)
            if (link.socket >= 0)
                close(link.socket);
    if (listener >= 0)
        close(listener);
}

bool Mailbox::listen() {
    listener = open_socket(name, rank, bind);
    return listener >= 0 && ::listen(listener, SOMAXCONN) == 0;
}

void Mailbox::post(int to, Topic topic, const Message &message) {
    if (to == rank)
        return inbox(rank, topic).push_back(message);
    Header header{rank, topic, message.label.size(), message.payload.size()};
    outgoing[to].bytes.append(reinterpret_cast<const char *>(&header), sizeof header);
    outgoing[to].bytes.append(message.label).append(message.payload);
    flush(to);
}

void Mailbox::flush(int to) {
    Link &link = outgoing[to];
    if (link.bytes.empty() || (link.socket < 0 && (link.socket = open_socket(name, to, connect)) < 0))
        return;
    ssize_t sent = send(link.socket, &link.bytes[link.sent], link.bytes.size() - link.sent, MSG_NOSIGNAL);
    bool peer_gone = sent < 0 && (errno == EPIPE || errno == ECONNRESET);
    link.sent += std::max<ssize_t>(sent, 0);
    if (peer_gone || link.sent == link.bytes.size()) {
        link.bytes.clear();
        link.sent = 0;
    }
}

// Returns false once the other end has closed.
bool Mailbox::receive(Link &link) {
    static char buffer[64 << 10];
    ssize_t received;
    while ((received = recv(link.socket, buffer, sizeof buffer, 0)) > 0)
        link.bytes.append(buffer, received);

    size_t used = 0;
    for (Header header; link.bytes.size() - used >= sizeof header;) {
        memcpy(&header, &link.bytes[used], sizeof header);
        size_t label = used + sizeof header, payload = label + header.label_bytes;
        if (link.bytes.size() < payload + header.payload_bytes)
            break;
        // A sender that disagrees about the number of ranks may have no inbox here.
        if (size_t(header.from) < inboxes.size())
            inbox(header.from, header.topic)
                .push_back({link.bytes.substr(label, header.label_bytes),
                            link.bytes.substr(payload, header.payload_bytes)});
        used = payload + header.payload_bytes;
    }
    link.bytes.erase(0, used);
    return received != 0;
}

void Mailbox::pump() {
    for (size_t to = 0; to < outgoing.size(); to++)
        flush(to);

    std::vector<pollfd> sockets;
    sockets.reserve(incoming.size() + 1);
    for (const Link &link : incoming)
        sockets.push_back({link.socket, POLLIN, 0});
    sockets.push_back({listener, POLLIN, 0});
    if (poll(sockets.data(), sockets.size(), 0) <= 0)
        return;
    for (size_t i = 0; i < incoming.size(); i++)
        if (sockets[i].revents && !receive(incoming[i])) {
            close(incoming[i].socket);
            incoming[i].socket = -1;
        }
    if (sockets.back().revents)
        for (int accepted; (accepted = accept4(listener, nullptr, nullptr, socket_flags)) >= 0;)
            incoming.push_back({accepted});
}

bool Mailbox::all_sent() const {
    return std::all_of(outgoing.begin(), outgoing.end(), [](const Link &link) { return link.bytes.empty(); });
}

bool Mailbox::has_mail() const {
    for (const auto &from_one_rank : inboxes)
        for (const std::deque<Message> &messages : from_one_rank)
            if (!messages.empty())
                return true;
    return false;
}

std::deque<Message> &Mailbox::inbox(int from, Topic topic) {
    return inboxes[from][size_t(topic)];
}

} // namespace sim
