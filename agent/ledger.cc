#include "agent/ledger.h"

#include <zlib.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "agent/spec.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice {
namespace {

uint32_t Checksum(const std::string& bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace

std::string EncodeLedger(const v1::Ledger& ledger) {
  v1::LedgerFile file;
  file.set_ledger(ledger.SerializeAsString());
  file.set_crc32(Checksum(file.ledger()));
  return file.SerializeAsString();
}

absl::StatusOr<v1::Ledger> DecodeLedger(const std::string& bytes) {
  const absl::Status damaged = absl::DataLossError(
      "it is cut short or damaged; running programs keep their memory, but to start again stop "
      "them and delete this file");
  v1::LedgerFile file;
  v1::Ledger ledger;
  if (!file.ParseFromString(bytes) || !file.has_crc32() ||
      file.crc32() != Checksum(file.ledger()) || !ledger.ParseFromString(file.ledger())) {
    return damaged;
  }
  if (ledger.version() > Ledger::kVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("it has format version ", ledger.version(), " and this agent reads up to ",
                     Ledger::kVersion, "; run the newer gpuslice that wrote it"));
  }
  for (const v1::Ledger::Slice& slice : ledger.slices()) {
    if (!CompleteSpec(slice.spec()).ok() || slice.gpu_uuids().empty() ||
        slice.gpu_uuids_size() != static_cast<int>(slice.spec().gpu_count()) ||
        !CheckSize(slice.bytes(), slice.gpu_uuids_size()).ok()) {
      return damaged;
    }
  }
  return ledger;
}

absl::StatusOr<std::unique_ptr<Ledger>> Ledger::Open(const fs::path& path,
                                                     const std::string& boot_id) {
  v1::Ledger contents;
  if (const absl::StatusOr<std::string> bytes = ReadFile(path); bytes.ok()) {
    absl::StatusOr<v1::Ledger> saved = DecodeLedger(*bytes);
    RETURN_IF_ERROR(Annotate(saved.status(), "cannot use the ledger " + path.string()));
    if (saved->boot_id() == boot_id) contents = *std::move(saved);
  } else if (!absl::IsNotFound(bytes.status())) {
    return bytes.status();
  }
  contents.set_version(kVersion);
  contents.set_boot_id(boot_id);
  return std::unique_ptr<Ledger>(new Ledger(path, std::move(contents)));
}

v1::Ledger Ledger::Read() const {
  absl::MutexLock lock(&mutex_);
  return contents_;
}

absl::Status Ledger::Update(const std::function<void(v1::Ledger&)>& change) {
  absl::MutexLock lock(&mutex_);
  v1::Ledger changed = contents_;
  change(changed);
  RETURN_IF_ERROR(ReplaceFile(path_, EncodeLedger(changed), 0600));
  contents_ = std::move(changed);
  return absl::OkStatus();
}

absl::Status Ledger::UpdateSlice(const std::string& id,
                                 const std::function<void(v1::Ledger::Slice&)>& change) {
  return Update([&](v1::Ledger& ledger) {
    for (v1::Ledger::Slice& slice : *ledger.mutable_slices()) {
      if (slice.spec().id() == id) change(slice);
    }
  });
}

absl::Status Ledger::RemoveSlice(const std::string& id) {
  absl::MutexLock lock(&mutex_);
  auto& slices = *contents_.mutable_slices();
  const auto at = std::find_if(slices.begin(), slices.end(),
                               [&](const auto& slice) { return slice.spec().id() == id; });
  if (at != slices.end()) slices.erase(at);
  return ReplaceFile(path_, EncodeLedger(contents_), 0600);
}

}  // namespace gpuslice
