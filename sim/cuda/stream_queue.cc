#include "sim/cuda/stream_queue.h"

#include <thread>

namespace gpuslice::sim::cuda {

void StreamQueue::Push(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  work_.push_back(std::move(work));
  if (work_.size() == 1) std::thread(&StreamQueue::Run, shared_from_this()).detach();
}

size_t StreamQueue::size() {
  const std::lock_guard lock(mutex_);
  return work_.size();
}

uint64_t StreamQueue::pushed() {
  const std::lock_guard lock(mutex_);
  return done_ + work_.size();
}

uint64_t StreamQueue::done() {
  const std::lock_guard lock(mutex_);
  return done_;
}

void StreamQueue::AwaitAtMost(size_t count) {
  std::unique_lock lock(mutex_);
  shorter_.wait(lock, [&] { return work_.size() <= count; });
}

void StreamQueue::Run() {
  for (std::unique_lock lock(mutex_); !work_.empty(); shorter_.notify_all()) {
    const std::function<void()> work = work_.front();
    lock.unlock();
    work();
    lock.lock();
    work_.pop_front();
    ++done_;
  }
}

}  // namespace gpuslice::sim::cuda
