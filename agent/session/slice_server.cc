#include "agent/session/slice_server.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <array>

#include "agent/limits/fd_budget.h"
#include "common/status_macros.h"

namespace gpuslice {

size_t SliceServer::MaxConnections() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::min<size_t>(limits::kConnections, files.rlim_cur / limits::kConnectionsPerFileLimit);
}

absl::StatusOr<std::unique_ptr<SliceServer>> SliceServer::Start(Slice& slice,
                                                                const ProcessId& owner,
                                                                Timings& timings,
                                                                const fs::path& directory) {
  RETURN_IF_ERROR(MakeDirectory(directory, 0755));
  std::unique_ptr<SliceServer> server(new SliceServer(slice, owner, timings));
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
        leaving |= connection.session.End();
        epoll_ctl(poller_.get(), EPOLL_CTL_DEL, fd, nullptr);
        connections_.erase(fd);
      }
    }
    if (accept) Accept();
    if (leaving) slice_.Locked([&](SliceState& slice) { leaving = slice.processes.Reap(); });
    // Refusing a flood would otherwise take a whole core.
    if (std::exchange(over_rate_, false)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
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
  const wire::Result result = Admit(socket);
  if (result != wire::Result::kOk) wire::Send(socket.get(), {.head = {.result = result}});
}

wire::Result SliceServer::Admit(UniqueFd& socket) {
  const int fd = socket.get();
  const absl::StatusOr<Credentials> peer = slice_.context().host.PeerOf(fd);
  const absl::StatusOr<bool> allowed = peer.ok() ? access_.Allows(*peer) : peer.status();
  if (!allowed.value_or(false)) {
    over_rate_ = true;  // An outsider's connections don't count against the slice's rate.
    return allowed.ok() ? wire::Result::kDenied : wire::Result::kTooMany;
  }
  slice_.Locked([&](SliceState& slice) { over_rate_ |= !slice.limits.Admit(); });
  const FdUse use =
      connections_.size() < limits::kFirstConnections ? FdUse::kMemory : FdUse::kConnection;
  if (connections_.size() >= MaxConnections() || !HasFdFor(use) || !Watch(fd)) {
    slice_.Locked([](SliceState& slice) { slice.limits.NoteReached("connections"); });
    return wire::Result::kTooMany;
  }
  connections_.insert_or_assign(fd, Connection{std::move(socket), Session(slice_, peer->pid)});
  return wire::Result::kOk;
}

bool SliceServer::Serve(Connection& connection) {
  std::optional<wire::Message> request =
      wire::Receive(connection.socket.get(), buffer_, /*most_fds=*/2);
  if (!request) return false;
  std::optional<Timings::Scope> timed;
  if (request->head.op == wire::Op::kTake) timed.emplace(timings_, Timings::kTake);
  if (request->head.op == wire::Op::kBorrow) timed.emplace(timings_, Timings::kLoan);
  const Reply reply = connection.session.Handle(*std::move(request));
  timed.reset();
  over_rate_ |= reply.message.head.result == wire::Result::kBusy;
  std::vector<int> fds;
  if (reply.other_fd.valid()) fds.push_back(reply.other_fd.get());
  if (reply.usage_page >= 0) fds.push_back(reply.usage_page);
  for (size_t i = 0; i < reply.chunks.size() && i < wire::kMaxFds; ++i) {
    fds.push_back(reply.chunks[i]->fd.get());
  }
  // The socket doesn't block: a process that doesn't read its answers loses its connection.
  return wire::Send(connection.socket.get(), reply.message, fds);
}

}  // namespace gpuslice
