#include "plugin/dra/growth_notices.h"

#include <algorithm>

#include "common/status_macros.h"

namespace gpuslice::plugin {
namespace {

// In which a pod that the scheduler has chosen usually reaches the node.
constexpr absl::Duration kBindingTime = absl::Milliseconds(500);
constexpr absl::Duration kLongestNotice = absl::Seconds(2);

}  // namespace

absl::Time GrowthNotices::EndOf(const Notice& notice) const {
  return std::min(std::max(notice.published, last_arrival_) + kBindingTime,
                  notice.published + kLongestNotice);
}

absl::Status GrowthNotices::Give(const std::string& slice_id, Bytes size,
                                 const std::function<absl::Status()>& publish) {
  Lock lock(mutex_);
  if (notices_[slice_id].size < size) {
    notices_[slice_id] = {size};
    lock.unlock();
    RETURN_IF_ERROR(publish());
    lock.lock();
    notices_[slice_id].published = clock_();
  }
  Notice& notice = notices_[slice_id];
  notice.awaited = clock_() < EndOf(notice);
  return notice.awaited ? absl::UnavailableError("the scheduler may have chosen pods for that room")
                        : absl::OkStatus();
}

bool GrowthNotices::EndPass() {
  const Lock lock(mutex_);
  const size_t ended =
      std::erase_if(notices_, [](const auto& entry) { return !entry.second.awaited; });
  for (auto& [id, notice] : notices_) notice.awaited = false;
  ended_.notify_all();
  return ended > 0;
}

absl::StatusOr<v1::Status> GrowthNotices::CountIn(
    const std::function<absl::StatusOr<v1::Status>()>& read) const {
  // A slice grows before its notice ends, so in this order one of the two shows the growth.
  Lock lock(mutex_);
  const std::map<std::string, Notice> notices = notices_;
  lock.unlock();
  ASSIGN_OR_RETURN(v1::Status status, read());
  for (v1::Slice& slice : *status.mutable_slices()) {
    if (const auto notice = notices.find(slice.spec().id()); notice != notices.end())
      slice.set_bytes(std::max(slice.bytes(), notice->second.size));
  }
  return status;
}

void GrowthNotices::NoteArrival() {
  const Lock lock(mutex_);
  last_arrival_ = clock_();
}

absl::Duration GrowthNotices::TimeLeft() const {
  const Lock lock(mutex_);
  absl::Time first = absl::InfiniteFuture();
  for (const auto& [id, notice] : notices_) first = std::min(first, EndOf(notice));
  return first - clock_();
}

void GrowthNotices::AwaitEnd(const std::string& slice_id, absl::Duration patience) {
  const Lock lock(mutex_);
  ended_.wait_for(mutex_, absl::ToChronoNanoseconds(patience),
                  [&]() GPUSLICE_REQUIRES(mutex_) { return !notices_.contains(slice_id); });
}

}  // namespace gpuslice::plugin
