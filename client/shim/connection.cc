#include "client/shim/connection.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <thread>
#include <utility>

#include "client/shim/slice_dir.h"

namespace gpuslice::shim {
namespace {

using wire::Message;
using wire::Op;
using wire::Result;

constexpr std::chrono::milliseconds kReconnectPause(20);
// Hundreds of idle programs that knock more often would slow the agent's start.
constexpr std::chrono::milliseconds kLongestIdlePause(250);
constexpr std::chrono::milliseconds kBusyPause(1);
constexpr int kTriesBeforeComplaint = 250;

std::vector<std::string> SplitUuids(const std::string& text) {
  std::vector<std::string> uuids;
  for (size_t at = 0, comma = 0; (comma = text.find(',', at)) != std::string::npos;
       at = comma + 1) {
    uuids.push_back(text.substr(at, comma - at));
  }
  return uuids;
}

}  // namespace

uint64_t RandomToken() {
  uint64_t token = 0;
  if (TEMP_FAILURE_RETRY(getrandom(&token, sizeof(token), 0)) < 0) {
    token = std::chrono::steady_clock::now().time_since_epoch().count() * 0x9e3779b97f4a7c15;
  }
  return token | 1;
}

std::unique_ptr<Connection> Connection::Open(std::string directory) {
  std::unique_ptr<Connection> self(new Connection(std::move(directory)));
  self->gauges_fd_.Reset(memfd_create("gpuslice-gauges", MFD_CLOEXEC));
  void* gauges = MAP_FAILED;
  if (self->gauges_fd_.valid() && ftruncate(self->gauges_fd_.get(), sizeof(wire::Gauges)) == 0) {
    gauges = mmap(nullptr, sizeof(wire::Gauges), PROT_READ | PROT_WRITE, MAP_SHARED,
                  self->gauges_fd_.get(), 0);
  }
  if (gauges == MAP_FAILED) {
    Complain(std::string("cannot make a page to share with the agent: ") + strerror(errno));
    return nullptr;
  }
  self->gauges_ = static_cast<wire::Gauges*>(gauges);
  std::unique_lock lock(self->mutex_);
  if (self->AwaitAgent(lock)) return self;
  return nullptr;
}

Connection::~Connection() {
  if (gauges_ != nullptr) munmap(gauges_, sizeof(wire::Gauges));
}

bool Connection::AwaitAgent(std::unique_lock<std::mutex>& lock) {
  for (int tries = 1; !socket_.valid() && !Connect(); ++tries) {
    if (ended_) return false;
    if (tries == kTriesBeforeComplaint) Complain("waiting for the agent at " + directory_);
    lock.unlock();
    std::this_thread::sleep_for(kReconnectPause);
    lock.lock();
  }
  return true;
}

bool Connection::Connect() {
  if (ended_) return false;
  {
    const std::lock_guard lock(fd_mutex_);
    socket_ = wire::Connect(directory_);
  }
  Message hello{.head = {.op = Op::kHello, .token = token_}};
  const int gauges = gauges_fd_.get();
  std::optional<Message> answer = Exchange(hello, {&gauges, 1});
  if (answer && answer->head.result == Result::kOk && answer->fds.size() == 1) {
    const bool first = gpu_uuids_.empty();
    if (first) {
      gpu_uuids_ = SplitUuids(answer->text);
      gpu_uuids_.resize(std::min(gpu_uuids_.size(), wire::kMaxGpus));
      arena_ = (answer->head.flags & wire::kArena) != 0;
    }
    {
      const std::lock_guard lock(fd_mutex_);
      recalls_ = std::make_shared<UniqueFd>(std::move(answer->fds[0]));
    }
    return first || Declare();
  }
  Disconnect();
  const Result result = answer ? answer->head.result : Result::kRetry;
  if (result == Result::kUnsupported) {
    Complain("the agent is older than this libcuda.so.1; upgrade gpuslice, or restart the program");
  } else if (result == Result::kTooMany) {
    if (!std::exchange(was_refused_, true))
      Complain(
          "the slice has as many processes as it may, or the agent is out of file descriptors");
    ended_ = gpu_uuids_.empty();
    return false;
  } else if (result == Result::kNotFound || SliceIsGone(directory_)) {
    Complain("there is no slice at " + directory_ +
             ", or it has ended, so this process gets no GPU memory");
  } else {
    return false;
  }
  ended_ = true;
  return false;
}

bool Connection::Declare() {
  for (; !untold_.empty(); untold_.pop_front()) {
    if (!Exchange(untold_.front())) return false;
  }
  for (size_t gpu = 0; gpu < gpu_uuids_.size(); ++gpu) {
    std::vector<wire::Entry> taken;
    std::vector<wire::Entry> imported;
    for (const auto& [id, held] : held_) {
      if (held.gpu == gpu) (held.taken ? taken : imported).push_back({id, held.size});
    }
    Message settle{.head = {.op = Op::kSettle, .gpu = static_cast<uint8_t>(gpu)}};
    if (!Exchange(settle) || !TellAbout(Op::kClaim, gpu, taken) ||
        !TellAbout(Op::kClaim, gpu, imported, wire::kImported)) {
      return false;
    }
  }
  Message claimed{.head = {.op = Op::kClaimed}};
  return Exchange(claimed).has_value();
}

void Connection::Disconnect() {
  const std::lock_guard lock(fd_mutex_);
  socket_.Reset();
  recalls_.reset();
}

std::optional<Message> Connection::Exchange(Message& request, std::span<const int> fds) {
  if (!socket_.valid()) return std::nullopt;
  request.head.loans = loans_[request.head.gpu];
  std::optional<Message> answer;
  do {
    if (answer) std::this_thread::sleep_for(kBusyPause);
    // An agent that refuses the connection says why, even if it is closed before we send.
    const bool sent = wire::Send(socket_.get(), request, fds) || errno == EPIPE;
    answer = sent ? wire::Receive(socket_.get(), buffer_) : std::nullopt;
  } while (answer && answer->head.result == Result::kBusy);
  if (answer && answer->head.version != wire::kVersion) answer->head.result = Result::kUnsupported;
  if (!answer) Disconnect();
  return answer;
}

bool Connection::TellAbout(Op op, size_t gpu, std::span<const wire::Entry> chunks, uint32_t flags) {
  while (!chunks.empty()) {
    const auto part = chunks.first(std::min(chunks.size(), wire::kMaxEntries));
    Message news{.head = {.op = op, .gpu = static_cast<uint8_t>(gpu), .flags = flags},
                 .entries = {part.begin(), part.end()}};
    if (!Exchange(news)) return false;
    chunks = chunks.subspan(part.size());
  }
  return true;
}

void Connection::Record(const Message& request, const Message& answer) {
  const Op op = request.head.op;
  if (op == Op::kBorrow) loans_[request.head.gpu].open += answer.head.bytes;
  const bool taken = op == Op::kTake || op == Op::kCreateNamed;
  if (!taken && op != Op::kImport && op != Op::kOpenNamed) return;
  for (const wire::Entry& chunk : answer.entries) {
    Held& held = held_[chunk.id];
    held = {taken ? request.head.gpu : answer.head.gpu, chunk.bytes, held.grants + 1,
            held.taken || taken};
  }
}

std::optional<Message> Connection::Ask(Message request) {
  std::unique_lock lock(mutex_);
  for (bool repeated = false; AwaitAgent(lock); repeated = true) {
    std::optional<Message> answer = Exchange(request);
    if (!answer) continue;
    // The agent that didn't answer may have removed it.
    if (repeated && request.head.op == Op::kRemoveNamed && answer->head.result == Result::kNotFound)
      answer->head.result = Result::kOk;
    if (answer->head.result == Result::kOk) Record(request, *answer);
    return answer;
  }
  return std::nullopt;
}

void Connection::Tell(Message news) {
  const std::lock_guard lock(mutex_);
  if (!Exchange(news) && !ended_) untold_.push_back(std::move(news));
}

void Connection::Return(size_t gpu, std::span<const wire::Entry> chunks) {
  const std::lock_guard lock(mutex_);
  std::vector<wire::Entry> last;
  for (const wire::Entry& chunk : chunks) {
    const auto at = held_.find(chunk.id);
    if (at == held_.end() || --at->second.grants > 0) continue;
    held_.erase(at);
    last.push_back(chunk);
  }
  TellAbout(Op::kReturn, gpu, last);
}

uint32_t Connection::Settle(size_t gpu, const wire::Loans& change) {
  const std::lock_guard lock(mutex_);
  wire::Loans& loans = loans_[gpu];
  loans = {loans.lent + change.lent, loans.unlisted + change.unlisted, loans.open + change.open,
           loans.contexts + change.contexts};
  Message settle{.head = {.op = Op::kSettle, .gpu = static_cast<uint8_t>(gpu)}};
  const std::optional<Message> answer = Exchange(settle);
  return answer ? answer->head.flags : 0;
}

bool Connection::AwaitRecall(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (!socket_.valid()) Connect();
  const std::shared_ptr<UniqueFd> recalls = recalls_;
  idle_pause_ = recalls != nullptr
                    ? kReconnectPause / 2
                    : std::clamp(2 * idle_pause_, kReconnectPause, kLongestIdlePause);
  const std::chrono::milliseconds pause = ended_ ? timeout : idle_pause_;
  lock.unlock();
  if (recalls == nullptr) {
    std::this_thread::sleep_for(pause);
    return false;
  }
  pollfd wait{.fd = recalls->get(), .events = POLLIN};
  if (poll(&wait, 1, static_cast<int>(timeout.count())) <= 0) return false;
  char bytes[256];
  if (recv(recalls->get(), bytes, sizeof(bytes), MSG_DONTWAIT) > 0) return true;
  lock.lock();
  if (recalls == recalls_) Disconnect();
  return false;
}

void Connection::AfterFork(bool in_child) {
  if (in_child) {
    socket_.Reset();
    gauges_fd_.Reset();
    if (recalls_ != nullptr) recalls_->Reset();
  }
  fd_mutex_.unlock();
}

}  // namespace gpuslice::shim
