#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/files.h"
#include "protos/ledger.pb.h"

namespace gpuslice {

std::string EncodeLedger(const v1::Ledger& ledger);
absl::StatusOr<v1::Ledger> DecodeLedger(const std::string& bytes);

// The ledger file, and a copy of what it holds. Thread-safe.
class Ledger {
 public:
  static constexpr uint32_t kVersion = 1;

  // Starts empty if there is no file, or it is from another boot. Leaves a bad file as it is.
  static absl::StatusOr<std::unique_ptr<Ledger>> Open(const fs::path& path,
                                                      const std::string& boot_id);

  v1::Ledger Read() const;

  // Applies `change` and saves the result. If that fails, nothing has changed.
  absl::Status Update(const std::function<void(v1::Ledger&)>& change);
  absl::Status UpdateSlice(const std::string& id,
                           const std::function<void(v1::Ledger::Slice&)>& change);

  // Forgets a slice even if the file can't be written; the next save then leaves it out.
  absl::Status RemoveSlice(const std::string& id);

 private:
  Ledger(fs::path path, v1::Ledger contents)
      : path_(std::move(path)), contents_(std::move(contents)) {}

  const fs::path path_;
  mutable absl::Mutex mutex_;
  v1::Ledger contents_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuslice
