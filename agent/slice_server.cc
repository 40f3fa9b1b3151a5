#include "agent/slice_server.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>

#include "common/status_macros.h"

namespace gpuslice {

absl::StatusOr<std::unique_ptr<SliceServer>> SliceServer::Start(Slice& slice,
                                                                const fs::path& directory) {
  RETURN_IF_ERROR(MakeDirectory(directory, 0755));
  std::unique_ptr<SliceServer> server(new SliceServer(slice));
  server->poller_.Reset(epoll_create1(EPOLL_CLOEXEC));
  server->stop_.Reset(eventfd(0, EFD_CLOEXEC));
  server->listener_ = wire::Listen(directory);
  if (!server->listener_.valid() || !server->Watch(server->stop_.get()) ||
      !server->Watch(server->listener_.get())) {
    return FileError("listen in", directory);
  }
  server->thread_ = std::thread(&SliceServer::Run, server.get());
  return server;
}

SliceServer::~SliceServer() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

bool SliceServer::Watch(int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  return epoll_ctl(poller_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

void SliceServer::Run() {
  bool leaving = false;  // Look often, so that a dead process's memory is back at once.
  std::array<epoll_event, 32> events;
  while (true) {
    const int count = epoll_wait(poller_.get(), events.data(), events.size(), leaving ? 2 : -1);
    bool accept = false;
    for (int i = 0; i < count; ++i) {
      const int fd = events[i].data.fd;
      if (fd == stop_.get()) return;
      if (fd == listener_.get()) {
        accept = true;
      } else if (Connection& connection = connections_.at(fd); !Serve(connection)) {
        if (connection.peer.session != 0) {
          slice_.Disconnect(connection.peer);
          leaving = true;
        }
        epoll_ctl(poller_.get(), EPOLL_CTL_DEL, fd, nullptr);
        connections_.erase(fd);
      }
    }
    if (accept) Accept();
    if (leaving) leaving = slice_.Reap();
  }
}

void SliceServer::Accept() {
  UniqueFd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket.valid()) {
    // With no fd to spare the listener stays readable; don't spin on it.
    if (errno == EMFILE || errno == ENFILE)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return;
  }
  if (connections_.size() >= kMaxConnections || !Watch(socket.get())) {
    wire::Send(socket.get(), {.head = {.result = wire::Result::kTooMany}});
    return;
  }
  ucred peer{};
  socklen_t size = sizeof(peer);
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  const int fd = socket.get();
  connections_[fd] = {std::move(socket), {.pid = peer.pid}};
}

bool SliceServer::Serve(Connection& connection) {
  std::optional<wire::Message> request = wire::Receive(connection.socket.get(), buffer_);
  if (!request) return false;
  const Slice::Reply reply = slice_.Handle(connection.peer, *std::move(request));
  std::vector<int> fds;
  if (reply.other_fd.valid()) fds.push_back(reply.other_fd.get());
  for (size_t i = 0; i < reply.chunks.size() && i < wire::kMaxFds; ++i) {
    fds.push_back(reply.chunks[i]->fd.get());
  }
  // The socket doesn't block: a process that doesn't read its answers loses its connection.
  return wire::Send(connection.socket.get(), reply.message, fds);
}

}  // namespace gpuslice
