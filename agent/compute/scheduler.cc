#include "agent/compute/scheduler.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include <algorithm>
#include <utility>

namespace gpuslice {
namespace {

using std::chrono::microseconds;

constexpr microseconds kBusyRest(200);
constexpr microseconds kClosedRest(1000 * wire::kBeatMilliseconds / 2);
constexpr microseconds kIdleRest(500'000);
constexpr microseconds kLeastRest(20);  // However often tenants ring.
// A longer gap between two steps is a pause of the agent's, in which the gates opened.
constexpr double kLongestStep = 1;
// NVML's figure can be this old, and so can be about whoever had the GPU before.
constexpr std::chrono::seconds kNvmlPeriod(1);
// Gates cost a few microseconds each, and a slice of high priority is seldom stopped.
constexpr double kGateGap = 0.0001;
constexpr double kHighPriorityGateGap = 0.0005;

// The registration lasts as long as anybody has the eventfd open, and each write is a new edge.
bool Listen(int epoll, int doorbell) {
  epoll_event event{.events = EPOLLIN | EPOLLET};
  return epoll_ctl(epoll, EPOLL_CTL_ADD, doorbell, &event) == 0 || errno == EEXIST;
}

}  // namespace

ComputeScheduler::~ComputeScheduler() {
  if (thread_.request_stop()) eventfd_write(own_doorbell_.get(), 1);
}

std::shared_ptr<ComputeScheduler::Seat> ComputeScheduler::AddSlice(std::vector<size_t> gpus) {
  const Lock lock(mutex_);
  return std::make_shared<Seat>(shared_from_this(),
                                slices_.insert(slices_.end(), {std::move(gpus)}));
}

void ComputeScheduler::ChargeUtilization(size_t gpu, double ratio) {
  const Lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  for (SliceTurns& slice : slices_) {
    std::optional<SliceTurns::Alone>& alone = slice.alone.at(gpu);
    if (!alone || now - alone->since < kNvmlPeriod) continue;
    const std::chrono::duration<double> time = now - std::exchange(alone->charged, now);
    slice.contender.used += ratio * time.count();
  }
}

bool ComputeScheduler::Start() {
  if (thread_.joinable()) return true;
  doorbells_.Reset(epoll_create1(EPOLL_CLOEXEC));
  own_doorbell_.Reset(eventfd(0, EFD_CLOEXEC));
  if (!Listen(doorbells_.get(), own_doorbell_.get())) return false;
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
  return true;
}

void ComputeScheduler::Wake() {
  if (thread_.joinable()) eventfd_write(own_doorbell_.get(), 1);
}

void ComputeScheduler::Run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "gpuslice-turns");
  prctl(PR_SET_TIMERSLACK, 1);  // Or each rest would be 50 µs longer.
  std::array<epoll_event, 256> rung;
  for (Clock::time_point last = Clock::now(); !stop.stop_requested();) {
    Lock lock(mutex_);
    const Clock::time_point now = Clock::now();
    const std::chrono::duration<double> elapsed = now - last;
    const microseconds rest = Step(std::min(elapsed.count(), kLongestStep));
    lock.unlock();
    last = now;
    pollfd wait{.fd = doorbells_.get(), .events = POLLIN};
    const timespec timeout{.tv_nsec = std::chrono::nanoseconds(rest).count()};
    if (ppoll(&wait, 1, &timeout, nullptr) <= 0) continue;
    epoll_wait(doorbells_.get(), rung.data(), rung.size(), 0);
    std::this_thread::sleep_until(now + kLeastRest);
  }
}

void ComputeScheduler::ChooseGated() {
  std::array<int, wire::kMaxGpus> users{};
  turns::Gpus ranked;
  for (SliceTurns& slice : slices_) {
    turns::Contender& contender = slice.contender;
    contender.activity.gpus.reset();
    contender.settings.team = slice.mps_team;
    for (const auto& process : slice.processes) {
      contender.activity.gpus |= process->GpusWithContexts(slice.gpus);
      if (!process->under_mps()) contender.settings.team = 0;
    }
    for (const size_t gpu : slice.gpus) users[gpu] += contender.activity.gpus[gpu] ? 1 : 0;
    if (fair_ || contender.settings.priority != turns::Priority::kNormal)
      ranked |= contender.activity.gpus;
  }
  for (SliceTurns& slice : slices_) {
    turns::Contender& contender = slice.contender;
    const turns::Gpus gpus = contender.activity.gpus;
    slice.gated = gpus.any() && contender.settings.limit < 1;
    for (const size_t gpu : slice.gpus) slice.gated |= gpus[gpu] && users[gpu] > 1 && ranked[gpu];
    for (const size_t gpu : slice.gpus) {
      if (slice.gated || !gpus[gpu] || users[gpu] > 1) {
        slice.alone[gpu].reset();
      } else if (!slice.alone[gpu]) {
        slice.alone[gpu] = {Clock::now(), Clock::now()};
      }
    }
    if (slice.gated) continue;
    contender = {
        .settings = contender.settings, .used = contender.used, .waited = contender.waited};
    for (const auto& process : slice.processes) process->Remove();
  }
}

microseconds ComputeScheduler::Step(double elapsed) {
  std::vector<turns::Contender*> contenders;
  auto list_gated = [&]() GPUSLICE_REQUIRES(mutex_) {
    contenders.clear();
    for (SliceTurns& slice : slices_) {
      if (slice.gated) contenders.push_back(&slice.contender);
    }
  };
  list_gated();
  turns::Account(contenders, elapsed);
  ChooseGated();
  for (SliceTurns& slice : slices_) {
    if (slice.gated) ObserveSlice(slice.processes, elapsed, slice.gpus, slice.contender);
  }
  list_gated();
  turns::Decide(contenders);

  const bool beat = (since_beat_ += elapsed) >= wire::kBeatMilliseconds / 2e3;
  if (beat) since_beat_ = 0;
  microseconds rest = kIdleRest;
  for (const SliceTurns& slice : slices_) {
    if (!slice.gated) continue;
    const turns::Contender& contender = slice.contender;
    const bool high = contender.settings.priority == turns::Priority::kHigh;
    for (const auto& process : slice.processes) {
      if (beat) process->Beat();
      process->Set(contender.open, high ? kHighPriorityGateGap : kGateGap);
    }
    if (!contender.open) rest = std::min(rest, kClosedRest);
    // The GPU can't ring when such a stream goes on, so look the more often the newer its wait is.
    if (const std::optional<double> pending = contender.activity.pending_for)
      rest = std::min(rest, kBusyRest + microseconds(static_cast<int64_t>(*pending * 1e6 / 32)));
    if (contender.activity.has_work || contender.idle_for < 2 * turns::kGrace) rest = kBusyRest;
  }
  return rest;
}

ComputeScheduler::Seat::~Seat() {
  const Lock lock(scheduler_->mutex_);
  scheduler_->slices_.erase(slice_);
}

void ComputeScheduler::Seat::SetTeam(uint64_t mps_team) {
  const Lock lock(scheduler_->mutex_);
  slice_->mps_team = mps_team;
}

void ComputeScheduler::Seat::SetWeight(Bytes size_on_each_gpu) {
  const Lock lock(scheduler_->mutex_);
  slice_->contender.settings.weight = static_cast<double>(std::max(size_on_each_gpu, kPage));
}

void ComputeScheduler::Seat::SetRules(double limit, turns::Priority priority) {
  const Lock lock(scheduler_->mutex_);
  slice_->contender.settings.limit = limit;
  slice_->contender.settings.priority = priority;
  scheduler_->Wake();
}

turns::Settings ComputeScheduler::Seat::settings() const {
  const Lock lock(scheduler_->mutex_);
  return slice_->contender.settings;
}

ComputeScheduler::Seat::Times ComputeScheduler::Seat::times() const {
  const Lock lock(scheduler_->mutex_);
  return {slice_->contender.used, slice_->contender.waited};
}

std::shared_ptr<void> ComputeScheduler::Seat::Join(int page, int doorbell) {
  std::unique_ptr<ProcessGate> gate = ProcessGate::Map(page);
  const Lock lock(scheduler_->mutex_);
  if (gate == nullptr || !scheduler_->Start() || !Listen(scheduler_->doorbells_.get(), doorbell))
    return nullptr;
  const auto process = slice_->processes.insert(slice_->processes.end(), std::move(gate));
  scheduler_->Wake();
  return {process->get(), [self = shared_from_this(), process](void*) {
            const Lock leaving(self->scheduler_->mutex_);
            self->slice_->processes.erase(process);
            self->scheduler_->Wake();
          }};
}

}  // namespace gpuslice
