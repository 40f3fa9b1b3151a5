#include "common/worker.h"

#include <spdlog/spdlog.h>

#include "common/text.h"

namespace gpuslice {

Worker::Worker(absl::Duration rest, Job job) : Worker([rest] { return rest; }, std::move(job)) {}

Worker::Worker(std::function<absl::Duration()> rest, Job job)
    : rest_(std::move(rest)),
      job_(std::move(job)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

Worker::Worker(absl::Duration rest, std::function<void()> job)
    : Worker(rest, [job = std::move(job)](const std::stop_token&) {
        job();
        return absl::OkStatus();
      }) {}

void Worker::WakeAndWait(absl::Duration patience) {
  const Lock lock(mutex_);
  const uint64_t ticket = ++asked_;
  changed_.notify_all();
  changed_.wait_for(mutex_, absl::ToChronoNanoseconds(patience),
                    [&]() GPUSLICE_REQUIRES(mutex_) { return served_ >= ticket; });
}

bool Worker::Stuck(std::chrono::seconds limit) const {
  const Lock lock(mutex_);
  return Clock::now() - finished_at_ > limit;
}

void Worker::Run(const std::stop_token& stop) {
  ErrorLog log;
  Lock lock(mutex_);
  while (!stop.stop_requested()) {
    const uint64_t serving = asked_;
    lock.unlock();
    const absl::Status status = job_(stop);
    if (!stop.stop_requested()) log.Note(status);
    const absl::Duration rest = rest_();
    lock.lock();
    served_ = serving;
    finished_at_ = Clock::now();
    changed_.notify_all();
    changed_.wait_for(mutex_, stop, absl::ToChronoNanoseconds(rest),
                      [&]() GPUSLICE_REQUIRES(mutex_) { return asked_ != served_; });
  }
}

void ErrorLog::Note(const absl::Status& status) {
  if (!status.ok() && status != last_) spdlog::warn("{}", Message(status));
  last_ = status;
}

}  // namespace gpuslice
