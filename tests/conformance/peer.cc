#include "tests/conformance/peer.h"

#include <gtest/gtest.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <stdexcept>
#include <string>

namespace gpuslice::conformance {
namespace {

constexpr int kDeadlineMs = 60'000;
constexpr char kPeerFlag[] = "--peer";

// A body is named by its distance from this function, which is the same in every run.
intptr_t Origin() { return reinterpret_cast<intptr_t>(&RunIfPeer); }

struct Message {
  Message(const void* data, size_t size) : vector{const_cast<void*>(data), size} {}

  iovec vector;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{.msg_iov = &vector,
                .msg_iovlen = 1,
                .msg_control = control,
                .msg_controllen = sizeof control};
};

}  // namespace

UniqueFd Channel::ReceiveFd() {
  char byte = 0;
  return Read(&byte, 1);
}

bool Channel::WaitForClose() {
  shutdown(socket_.get(), SHUT_WR);  // Frees a peer that waits for a test which ended early.
  pollfd closed{socket_.get(), POLLRDHUP};
  return poll(&closed, 1, kDeadlineMs) == 1;
}

void Channel::Write(const void* data, size_t size, int fd) {
  Message message(data, size);
  if (fd >= 0) {
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    *rights = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  } else {
    message.header.msg_controllen = 0;
  }
  if (sendmsg(socket_.get(), &message.header, MSG_NOSIGNAL) < 0) {
    throw std::runtime_error("the other process has gone");
  }
}

UniqueFd Channel::Read(void* data, size_t size) {
  Message message(data, size);
  pollfd readable{socket_.get(), POLLIN};
  if (poll(&readable, 1, kDeadlineMs) != 1 ||
      recvmsg(socket_.get(), &message.header, MSG_CMSG_CLOEXEC) != static_cast<ssize_t>(size)) {
    throw std::runtime_error("the other process didn't send what was expected");
  }
  int fd = -1;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header)) {
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
  }
  return UniqueFd(fd);
}

Peer::Spawned Peer::Spawn(const Driver& driver, Body body) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    throw std::runtime_error("socketpair failed");
  }
  Spawned spawned{UniqueFd(ends[0])};
  const UniqueFd theirs(ends[1]);
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  const std::string offset = std::to_string(reinterpret_cast<intptr_t>(body) - Origin());
  const char* argv[] = {"peer", kPeerFlag, offset.c_str(), driver.dir.c_str(), nullptr};

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  const int error = posix_spawn(&spawned.pid, program.c_str(), &actions, nullptr,
                                const_cast<char**>(argv), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("can't start a peer");
  return spawned;
}

Peer::~Peer() {
  if (pid_ == 0) return;
  if (!WaitForClose()) kill(pid_, SIGKILL);
  int status = -1;
  waitpid(pid_, &status, 0);
  EXPECT_EQ(status, 0) << "the peer failed";
}

void Peer::Kill() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

std::optional<int> RunIfPeer(int argc, char** argv) {
  if (argc != 4 || std::strcmp(argv[1], kPeerFlag) != 0) return std::nullopt;
  const auto body = reinterpret_cast<Peer::Body>(Origin() + std::stoll(argv[2]));
  try {
    Driver driver(argv[3]);
    Channel test{UniqueFd(dup(STDIN_FILENO))};
    body(driver, test);
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  return testing::UnitTest::GetInstance()->Failed() ? 1 : 0;
}

}  // namespace gpuslice::conformance
