#include "client/wire.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "common/layout.h"

namespace gpuslice::wire {
namespace {

union Control {
  cmsghdr header;
  char space[CMSG_SPACE(kMaxFds * sizeof(int))];
};

bool InRange(Bytes size) { return size >= 0 && size <= kMaxBytes; }

// Calls `use` with a new socket and the address of the slice's socket in `directory`.
template <typename Use>
UniqueFd WithAddress(const std::string& directory, int flags, Use use) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string path = directory + "/" + layout::kSliceSocket;
  UniqueFd shortcut;
  if (path.size() >= sizeof(address.sun_path)) {
    shortcut.Reset(open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!shortcut.valid()) return {};
    path = "/proc/self/fd/" + std::to_string(shortcut.get()) + "/" + layout::kSliceSocket;
  }
  path.copy(address.sun_path, path.size());
  UniqueFd result(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0));
  if (result.valid() && !use(result.get(), address)) result.Reset();
  return result;
}

}  // namespace

std::string Encode(const Message& message) {
  Head head = message.head;
  head.entry_count = message.entries.size();
  head.text_size = message.text.size();
  std::string bytes(reinterpret_cast<const char*>(&head), sizeof(head));
  if (head.entry_count > 0) {
    bytes.append(reinterpret_cast<const char*>(message.entries.data()),
                 head.entry_count * sizeof(Entry));
  }
  return bytes.append(message.text);
}

std::optional<Message> Decode(std::span<const char> bytes) {
  if (bytes.empty()) return std::nullopt;
  Message message;
  Head& head = message.head;
  head.version = bytes[0];
  if (head.version != kVersion) return message;
  if (bytes.size() < sizeof(head)) return std::nullopt;
  std::memcpy(&head, bytes.data(), sizeof(head));

  const size_t entry_bytes = size_t{head.entry_count} * sizeof(Entry);
  if (head.entry_count > kMaxEntries || head.text_size > kMaxText ||
      bytes.size() != sizeof(head) + entry_bytes + head.text_size) {
    return std::nullopt;
  }
  message.entries.resize(head.entry_count);
  if (entry_bytes > 0) std::memcpy(message.entries.data(), &bytes[sizeof(head)], entry_bytes);
  message.text.assign(bytes.data() + sizeof(head) + entry_bytes, head.text_size);

  const Loans& loans = head.loans;
  const Bytes sizes[] = {head.bytes, head.used, loans.lent, loans.unlisted, loans.open};
  if (!std::ranges::all_of(sizes, InRange) || loans.contexts < 0 || loans.contexts > 1 << 16 ||
      !std::ranges::all_of(message.entries, InRange, &Entry::bytes)) {
    return std::nullopt;
  }
  return message;
}

bool Send(int socket, const Message& message, std::span<const int> fds) {
  if (fds.size() > kMaxFds) return false;
  std::string bytes = Encode(message);
  iovec data{bytes.data(), bytes.size()};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  Control control{};
  if (!fds.empty()) {
    control.header.cmsg_len = CMSG_LEN(fds.size_bytes());
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(&control.header), fds.data(), fds.size_bytes());
    header.msg_control = &control;
    header.msg_controllen = CMSG_SPACE(fds.size_bytes());
  }
  return TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL)) > 0;
}

std::optional<Message> Receive(int socket, std::vector<char>& buffer) {
  buffer.resize(kMaxMessage + 1);  // A longer message is cut to a length that Decode refuses.
  iovec data{buffer.data(), buffer.size()};
  Control control;
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = &control,
                .msg_controllen = sizeof(control)};
  const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
  if (size < 0) return std::nullopt;

  std::vector<UniqueFd> fds;
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
      fds.emplace_back(fd);
    }
  }
  std::optional<Message> message = Decode({buffer.data(), static_cast<size_t>(size)});
  if (message) message->fds = std::move(fds);
  return message;
}

UniqueFd Connect(const std::string& directory) {
  return WithAddress(directory, 0, [](int socket, const sockaddr_un& address) {
    return TEMP_FAILURE_RETRY(
               connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof(address))) == 0;
  });
}

UniqueFd Listen(const std::string& directory) {
  return WithAddress(directory, SOCK_NONBLOCK, [](int socket, const sockaddr_un& address) {
    unlink(address.sun_path);
    // Reaching the directory is the credential, and a pod may run as any user.
    return bind(socket, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 &&
           chmod(address.sun_path, 0666) == 0 && listen(socket, SOMAXCONN) == 0;
  });
}

}  // namespace gpuslice::wire
