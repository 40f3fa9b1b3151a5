#include "client/shim/agent/connection.h"

#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <thread>
#include <utility>

#include "client/shim/support/slice_dir.h"

namespace gpuslice::shim {
namespace {

using wire::Message;
using wire::Op;
using wire::Result;

constexpr std::chrono::milliseconds kReconnectPause(20);
// Hundreds of idle programs that knock more often would slow the agent's start.
constexpr std::chrono::milliseconds kLongestIdlePause(250);
constexpr std::chrono::milliseconds kBusyPause(1);
constexpr int kTriesBeforeWarning = 250;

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

std::unique_ptr<Connection> Connection::Open(std::string directory, bool& for_good) {
  for_good = false;
  std::unique_ptr<Connection> self(new Connection(std::move(directory)));
  if (!self->meter_.MakeGauges() || !self->compute_.Make()) {
    Warn(std::string("cannot make a page to share with the agent: ") + strerror(errno));
    return nullptr;
  }
  Lock lock(self->mutex_);
  if (self->AwaitAgent()) return self;
  for_good = self->ended_;
  return nullptr;
}

bool Connection::AwaitAgent() {
  for (int tries = 1; !socket_.valid() && !Connect(); ++tries) {
    if (out_of_fds_)
      Warn("this process has too many open files to reach the agent; raise its limit");
    if (ended_ || out_of_fds_) return false;
    if (tries == kTriesBeforeWarning) Warn("waiting for the agent at " + directory_);
    mutex_.unlock();
    std::this_thread::sleep_for(kReconnectPause);
    mutex_.lock();
  }
  return true;
}

bool Connection::Connect() {
  if (ended_) return false;
  socket_ = PrivateFd::Open([&]() GPUSLICE_REQUIRES(mutex_) {
    UniqueFd socket = wire::Connect(directory_);
    out_of_fds_ = !socket.valid() && (errno == EMFILE || errno == ENFILE);
    return socket;
  });
  if (out_of_fds_) return false;
  Message hello{.head = {.op = Op::kHello, .flags = wire::kUsagePage, .token = token_}};
  const int gauges = meter_.gauges_fd();
  std::optional<Answer> answer = Exchange(hello, {&gauges, 1});
  const Result result = answer ? answer->head.result : Result::kRetry;
  if (!answer || result != Result::kOk || answer->fds.empty()) {
    Disconnect();
    NoteRefusal(result);
    return false;
  }
  orders_ = std::make_shared<PrivateFd>(std::move(answer->fds[0]));
  if (answer->fds.size() > 1) meter_.Attach(answer->fds[1].get(), answer->head.used);
  if (!ShareComputePage()) return false;
  if (!gpu_uuids_.empty()) return Declare();
  gpu_uuids_ = SplitUuids(answer->text);
  gpu_uuids_.resize(std::min(gpu_uuids_.size(), wire::kMaxGpus));
  arena_ = (answer->head.flags & wire::kArena) != 0;
  return true;
}

bool Connection::ShareComputePage() {
  Message request{.head = {.op = Op::kCompute}};
  if (gpu_uuids_.empty()) request.head.flags = wire::kStarting;
  const int fds[] = {compute_.page_fd(), compute_.doorbell_fd()};
  std::optional<Answer> answer = Exchange(request, fds);
  if (answer && !answer->fds.empty()) mps_directory_ = std::move(answer->fds[0]);
  return answer.has_value();
}

void Connection::NoteRefusal(Result result) {
  if (result == Result::kOk) {
    out_of_fds_ = true;  // The answer's fd was dropped.
  } else if (result == Result::kTooMany) {
    if (!std::exchange(was_refused_, true))
      Warn("the slice has as many processes as it may, or the agent is out of file descriptors");
    ended_ = gpu_uuids_.empty();
  } else if (result == Result::kUnsupported) {
    Warn("the agent is older than this libcuda.so.1; upgrade gpuslice, or restart the program");
    ended_ = true;
  } else if (result == Result::kDenied) {
    Warn("the slice at " + directory_ + " belongs to another container or user");
    ended_ = true;
  } else if (result == Result::kNotFound || SliceIsGone(directory_)) {
    Warn("there is no slice at " + directory_ +
         ", or it has ended, so this process gets no GPU memory");
    ended_ = true;
  }
}

bool Connection::Declare() {
  for (; !untold_.empty(); untold_.pop_front()) {
    if (!Exchange(untold_.front())) return false;
  }
  for (const int fd : watches_) {
    if (!TellWatch(fd)) return false;
  }
  for (size_t gpu = 0; gpu < gpu_uuids_.size(); ++gpu) {
    std::vector<wire::Entry> taken;
    std::vector<wire::Entry> imported;
    for (const auto& [id, held] : held_) {
      if (held.gpu == gpu) (held.taken ? taken : imported).push_back({id, held.size});
    }
    if (!TellLoans(gpu, announced_[gpu]) || !TellAbout(Op::kClaim, gpu, taken) ||
        !TellAbout(Op::kClaim, gpu, imported, wire::kImported)) {
      return false;
    }
  }
  Message claimed{.head = {.op = Op::kClaimed}};
  return Exchange(claimed).has_value();
}

void Connection::Disconnect() {
  ++epoch_;
  meter_.Detach();
  socket_ = {};
  orders_.reset();
}

std::optional<Answer> Connection::Receive() {
  // A fork waits while fds are received, so wait for the agent first.
  pollfd wait{.fd = socket_.get(), .events = POLLIN};
  TEMP_FAILURE_RETRY(poll(&wait, 1, -1));
  std::optional<Message> message;
  std::vector<PrivateFd> fds = PrivateFd::OpenMany([&]() GPUSLICE_REQUIRES(mutex_) {
    errno = 0;
    message = wire::Receive(socket_.get(), buffer_);
    // An agent that refuses the connection resets it, and its reason comes after that error.
    if (!message && errno == ECONNRESET) message = wire::Receive(socket_.get(), buffer_);
    return message ? std::move(message->fds) : std::vector<UniqueFd>();
  });
  if (!message) return std::nullopt;
  return Answer{message->head, std::move(message->entries), std::move(message->text),
                std::move(fds)};
}

std::optional<Answer> Connection::Exchange(Message& request, std::span<const int> fds) {
  if (!socket_.valid()) return std::nullopt;
  request.head.loans = loans_[request.head.gpu];
  std::optional<Answer> answer;
  do {
    if (answer) std::this_thread::sleep_for(kBusyPause);
    // An agent that refuses the connection says why, even if it is closed before we send.
    const bool sent = wire::Send(socket_.get(), request, fds) || errno == EPIPE;
    answer = sent ? Receive() : std::nullopt;
  } while (answer && answer->head.result == Result::kBusy && request.head.op != Op::kQuery);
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

void Connection::Record(const Message& request, const Answer& answer) {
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

std::optional<Answer> Connection::Ask(Message request) {
  Lock lock(mutex_);
  for (bool repeated = false; AwaitAgent(); repeated = true) {
    std::optional<Answer> answer = Exchange(request);
    if (!answer) continue;
    if (answer->head.result == Result::kBusy) {
      // The query may be waiting for memory that another thread of this process is giving back.
      lock.unlock();
      std::this_thread::sleep_for(kBusyPause);
      lock.lock();
      continue;
    }
    // The agent that didn't answer may have removed it.
    if (repeated && request.head.op == Op::kRemoveNamed && answer->head.result == Result::kNotFound)
      answer->head.result = Result::kOk;
    if (answer->head.result == Result::kOk) Record(request, *answer);
    return answer;
  }
  return std::nullopt;
}

void Connection::Tell(Message news) {
  const Lock lock(mutex_);
  if (!Exchange(news) && !ended_) untold_.push_back(std::move(news));
}

void Connection::Retain(std::span<const wire::Entry> chunks) {
  const Lock lock(mutex_);
  for (const wire::Entry& chunk : chunks) {
    if (const auto at = held_.find(chunk.id); at != held_.end()) ++at->second.grants;
  }
}

void Connection::Return(size_t gpu, std::span<const wire::Entry> chunks) {
  const Lock lock(mutex_);
  std::vector<wire::Entry> last;
  for (const wire::Entry& chunk : chunks) {
    const auto at = held_.find(chunk.id);
    if (at == held_.end() || --at->second.grants > 0) continue;
    held_.erase(at);
    last.push_back(chunk);
  }
  TellAbout(Op::kReturn, gpu, last);
}

std::optional<Answer> Connection::TellLoans(size_t gpu, bool announced) {
  Message settle{.head = {.op = Op::kSettle, .gpu = static_cast<uint8_t>(gpu)}};
  if (announced) settle.head.flags |= wire::kAnnounced;
  if (suspended_) settle.head.flags |= wire::kSuspended;
  std::optional<Answer> answer = Exchange(settle);
  if (answer && (answer->head.flags & wire::kUnsettled) != 0) ++epoch_;
  if (answer) may_be_over_[gpu] = (answer->head.flags & wire::kOverLimit) != 0;
  announced_[gpu] = (announced_[gpu] || announced) && (!answer || may_be_over_[gpu]);
  return answer;
}

uint32_t Connection::Settle(size_t gpu, const wire::Loans& change, bool announced) {
  const Lock lock(mutex_);
  wire::Loans& loans = loans_[gpu];
  loans = {loans.lent + change.lent, loans.unlisted + change.unlisted, loans.open + change.open,
           loans.contexts + change.contexts};
  const std::optional<Answer> answer = TellLoans(gpu, announced);
  return answer ? answer->head.flags : 0;
}

void Connection::SetSuspended(bool suspended) {
  const Lock lock(mutex_);
  suspended_ = suspended;
  for (size_t gpu = 0; gpu < gpu_uuids_.size(); ++gpu) TellLoans(gpu, /*announced=*/!suspended);
}

bool Connection::TellWatch(int fd) {
  Message watch{.head = {.op = Op::kWatch}};
  return Exchange(watch, std::span(&fd, fd >= 0 ? 1 : 0)).has_value();
}

void Connection::Watch(int fd) {
  const Lock lock(mutex_);
  if (watches_.insert(fd).second) TellWatch(fd);
}

std::vector<wire::Order> Connection::AwaitOrders(std::chrono::milliseconds timeout) {
  Lock lock(mutex_);
  if (!socket_.valid()) Connect();
  const std::shared_ptr<PrivateFd> socket = orders_;
  idle_pause_ = socket != nullptr ? kReconnectPause / 2
                                  : std::clamp(2 * idle_pause_, kReconnectPause, kLongestIdlePause);
  const std::chrono::milliseconds pause = ended_ ? timeout : idle_pause_;
  lock.unlock();
  if (socket == nullptr) {
    std::this_thread::sleep_for(pause);
    return {};
  }
  pollfd wait{.fd = socket->get(), .events = POLLIN};
  if (poll(&wait, 1, static_cast<int>(timeout.count())) <= 0) return {};
  std::vector<wire::Order> orders(256);
  orders.resize(
      std::max<ssize_t>(recv(socket->get(), orders.data(), orders.size(), MSG_DONTWAIT), 0));
  if (std::ranges::count(orders, wire::Order::kOverLimit) > 0)
    std::ranges::fill(may_be_over_, true);
  if (orders.empty()) {
    lock.lock();
    if (socket == orders_) Disconnect();
  }
  return orders;
}

}  // namespace gpuslice::shim
