#include "agent/group.h"

namespace gpuslice {

using wire::Result;

Result Group::Export(const Owner& owner, uint64_t token, SharedMemory memory) {
  absl::MutexLock lock(&mutex_);
  if (const auto at = exports_.find(token); at != exports_.end()) {
    return at->second.owner == owner ? Result::kOk : Result::kExists;
  }
  if (exports_.size() >= kMaxExports) return Result::kTooMany;
  exports_[token] = {owner, std::move(memory)};
  return Result::kOk;
}

void Group::Unexport(const Owner& owner, uint64_t token) {
  absl::MutexLock lock(&mutex_);
  const auto at = exports_.find(token);
  if (at != exports_.end() && at->second.owner == owner) exports_.erase(at);
}

std::optional<SharedMemory> Group::Import(uint64_t token) const {
  absl::MutexLock lock(&mutex_);
  const auto at = exports_.find(token);
  if (at == exports_.end()) return std::nullopt;
  return at->second.memory;
}

Result Group::CanCreateLocked(const std::string& name) const {
  if (named_.contains(name)) return Result::kExists;
  return named_.size() < kMaxNamed ? Result::kOk : Result::kTooMany;
}

Result Group::CanCreateNamed(const std::string& name) const {
  absl::MutexLock lock(&mutex_);
  return CanCreateLocked(name);
}

Result Group::CreateNamed(const Owner& owner, const std::string& name, uint64_t token,
                          SharedMemory memory) {
  absl::MutexLock lock(&mutex_);
  const Result result = CanCreateLocked(name);
  if (result == Result::kOk) named_[name] = {owner, std::move(memory), token};
  return result;
}

Result Group::CommitNamed(const std::string& name, uint64_t token) {
  absl::MutexLock lock(&mutex_);
  const auto at = named_.find(name);
  if (at == named_.end() || at->second.writer != token) return Result::kNotFound;
  at->second.writer = 0;
  return Result::kOk;
}

Result Group::OpenNamed(const std::string& name, SharedMemory& memory) const {
  absl::MutexLock lock(&mutex_);
  const auto at = named_.find(name);
  if (at == named_.end()) return Result::kNotFound;
  if (at->second.writer != 0) return Result::kNotCommitted;
  memory = at->second.memory;
  return Result::kOk;
}

Result Group::RemoveNamed(const std::string& name, uint64_t token) {
  absl::MutexLock lock(&mutex_);
  const auto at = named_.find(name);
  if (at == named_.end() || (token != 0 && at->second.writer != token)) return Result::kNotFound;
  named_.erase(at);
  return Result::kOk;
}

void Group::ForgetProcess(const Owner& owner) {
  absl::MutexLock lock(&mutex_);
  std::erase_if(exports_, [&](const auto& item) { return item.second.owner == owner; });
  std::erase_if(named_, [&](const auto& item) {
    return item.second.owner == owner && item.second.writer != 0;
  });
}

void Group::ForgetSlice(const void* slice) {
  absl::MutexLock lock(&mutex_);
  std::erase_if(named_, [&](const auto& item) { return item.second.owner.slice == slice; });
}

void Group::Bequeath(const void* slice, const void* heir) {
  absl::MutexLock lock(&mutex_);
  for (auto& [name, item] : named_) {
    if (item.owner.slice == slice) item.owner = {heir};
  }
}

}  // namespace gpuslice
