#include "agent/keeper/link.h"

#include <spdlog/spdlog.h>
#include <sys/mman.h>

#include <thread>

namespace gpuslice::keeper {
namespace {

constexpr char kSeal[] = "seal";
// Filling a keeper holds up allocations, so one that can't be filled is tried rarely.
constexpr std::chrono::seconds kPauseAfterFailure(5);

bool Intact(const UniqueFd& seal) {
  char byte = 0;
  return pread(seal.get(), &byte, 1, 0) == 1;
}

}  // namespace

Link::Link(fs::path state_dir, const Host& host, std::chrono::milliseconds patience)
    : state_dir_(std::move(state_dir)), host_(host), patience_(patience) {}

std::optional<Entries> Link::Connect() {
  channel_ = Channel::Connect(state_dir_, patience_);
  if (!channel_) return std::nullopt;
  process_ = host_.Identify(host_.PeerOf(channel_->fd()));
  std::optional<Entries> entries = channel_->List();
  if (!entries) {
    GiveUp();
    return std::nullopt;
  }
  found_.clear();
  for (const auto& [key, entry] : *entries) found_.push_back(key);
  if (auto seal = entries->extract(kSeal)) seal_ = std::move(seal.mapped().fd);
  return entries;
}

Entries Link::Fetch() {
  absl::MutexLock lock(&mutex_);
  std::optional<Entries> entries = Connect();
  return entries && Intact(seal_) ? *std::move(entries) : Entries();
}

void Link::Maintain() {
  absl::MutexLock lock(&mutex_);
  if (in_step_) {
    // A keeper speaks only when asked, so anything to read is the end of the connection.
    if (!channel_->Flush() || channel_->Readable()) GiveUp();
    return;
  }
  if (detached_ || host_.Now() < next_try_) return;
  if (!channel_) {
    if (!Connect()) return;
    // Whatever it has is not what this agent started from, so a mix of the two would be wrong.
    std::ignore = ftruncate(seal_.get(), 0);
  }
  in_step_ = Fill();
  if (!in_step_) return GiveUp();
  spdlog::info("the keeper has the slices' memory");
}

bool Link::Fill() {
  // What is gone goes first, so that a chunk is never recorded beside the pieces that replace it.
  for (const std::string& key : found_) {
    if (key != kSeal && !wanted_.contains(key) && !channel_->Erase(key)) return false;
  }
  found_.clear();
  for (const auto& [key, wanted] : wanted_) {
    if (!channel_->Put(key, wanted.value, wanted.fd)) return false;
  }
  seal_.Reset(memfd_create("gpuslice-seal", MFD_CLOEXEC));
  return ftruncate(seal_.get(), 1) == 0 && channel_->Put(kSeal, "", seal_.get()) &&
         channel_->Sync();
}

void Link::GiveUp() {
  std::ignore = ftruncate(seal_.get(), 0);
  seal_.Reset();
  if (channel_->timed_out() && process_ && host_.Kill(*process_)) {
    spdlog::error("killed the keeper, which did not answer for {} ms", patience_.count());
  } else {
    spdlog::warn("lost the keeper; until it is back, the slices' memory depends on this agent");
  }
  // A dying keeper's socket closes before its other fds, and the caller may count on their memory.
  for (int waits = 0; waits < 1000 && process_ && host_.Alive(*process_); ++waits)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  if (!in_step_ || channel_->timed_out()) next_try_ = host_.Now() + kPauseAfterFailure;
  channel_.reset();
  in_step_ = closing_ = false;
}

void Link::Detach() {
  absl::MutexLock lock(&mutex_);
  if (in_step_ && !channel_->Flush()) GiveUp();
  channel_.reset();
  in_step_ = closing_ = false;
  detached_ = true;
}

void Link::Put(const std::string& key, std::string value, int fd) {
  absl::MutexLock lock(&mutex_);
  const auto [at, added] = wanted_.try_emplace(key);
  Wanted& wanted = at->second;
  if (!added && wanted.value == value && wanted.fd == fd) return;
  wanted = {std::move(value), fd};
  if (in_step_ && !channel_->Put(key, wanted.value, fd)) GiveUp();
}

void Link::Erase(const std::string& key) {
  absl::MutexLock lock(&mutex_);
  const auto erased = wanted_.extract(key);
  if (erased.empty() || !in_step_) return;
  closing_ |= erased.mapped().fd >= 0;
  if (!channel_->Erase(key)) GiveUp();
}

void Link::Flush() {
  absl::MutexLock lock(&mutex_);
  if (in_step_ && !channel_->Flush()) GiveUp();
}

void Link::Settle() {
  absl::MutexLock lock(&mutex_);
  if (std::exchange(closing_, false) && !channel_->Sync()) GiveUp();
}

}  // namespace gpuslice::keeper
