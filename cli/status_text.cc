#include "cli/status_text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "common/printable.h"
#include "common/size.h"

namespace gpuslice::cli {
namespace {

using Row = std::vector<std::string>;

constexpr size_t kBarWidth = 64;

char LetterOf(int slice) { return static_cast<char>('A' + slice % 26); }

// Counts the characters of UTF-8 text.
size_t WidthOf(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

std::string Table(std::vector<Row> rows) {
  std::vector<size_t> widths(rows[0].size());
  for (Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      widths[i] = std::max(widths[i], WidthOf(row[i]));
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      text += row[i] + std::string(widths[i] + 2 - WidthOf(row[i]), ' ');
    absl::StripTrailingAsciiWhitespace(&text);
    text += '\n';
  }
  return text;
}

// A slice is a run of its letter: capital where in use. Dots are unreserved.
std::string Bar(const v1::Status& status, const v1::Gpu& gpu) {
  std::string bar;
  auto extend = [&](Bytes to, char letter) {
    const Bytes capacity = std::max<Bytes>(gpu.capacity_bytes(), 1);
    bar.resize(
        std::clamp<size_t>((to * kBarWidth + capacity / 2) / capacity, bar.size(), kBarWidth),
        letter);
  };
  Bytes start = 0;
  for (int i = 0; i < status.slices_size(); ++i) {
    for (const v1::Share& share : status.slices(i).shares()) {
      if (share.gpu_uuid() != gpu.uuid()) continue;
      extend(start + std::min(share.used_bytes(), share.bytes()), LetterOf(i));
      extend(start += share.bytes(), absl::ascii_tolower(LetterOf(i)));
    }
  }
  bar.resize(kBarWidth, '.');
  return bar;
}

std::string WholeSeconds(double seconds) {
  return absl::FormatDuration(absl::Trunc(absl::Seconds(seconds), absl::Seconds(1)));
}

Row RowOf(const v1::Status& status, int index) {
  const v1::Slice& slice = status.slices(index);
  std::vector<unsigned> gpus;
  Bytes used = 0;
  Bytes missing = 0;
  for (const v1::Share& share : slice.shares()) {
    used += share.used_bytes();
    missing += share.missing_bytes();
    for (const v1::Gpu& gpu : status.gpus()) {
      if (gpu.uuid() == share.gpu_uuid()) gpus.push_back(gpu.minor());
    }
  }
  std::vector<std::string> notes;
  if (slice.ending()) notes.emplace_back("ending");
  if (slice.spec().max_bytes() > slice.bytes())
    notes.push_back("grows to " + FormatSize(slice.spec().max_bytes()));
  const v1::Compute& compute = slice.spec().compute();
  if (compute.limit_percent() > 0)
    notes.push_back(absl::StrCat("compute limit ", compute.limit_percent(), "%"));
  if (compute.priority() == v1::COMPUTE_PRIORITY_HIGH) notes.emplace_back("high priority");
  if (compute.priority() == v1::COMPUTE_PRIORITY_LOW) notes.emplace_back("low priority");
  if (slice.spec().concurrent()) notes.emplace_back("concurrent");
  if (slice.has_imex_channel())
    notes.push_back(absl::StrCat("IMEX channel ", slice.imex_channel()));
  if (slice.throttled() > 0) notes.push_back(absl::StrCat("throttled ", slice.throttled(), "x"));
  if (slice.kills() > 0) notes.push_back(absl::StrCat(slice.kills(), " killed for going over"));
  if (missing > 0) notes.push_back(FormatSize(missing) + " missing");
  if (!slice.last_resize_error().empty()) notes.push_back(slice.last_resize_error());
  return {std::string(1, LetterOf(index)),
          slice.spec().name(),
          absl::StrJoin(gpus, ","),
          FormatSize(slice.bytes()),
          FormatSize(used),
          absl::StrCat(slice.pids_size()),
          absl::StrCat(slice.refusals()),
          WholeSeconds(slice.gpu_seconds()),
          WholeSeconds(slice.wait_seconds()),
          absl::StrJoin(notes, "; ")};
}

std::string Heading(const v1::Status& status) {
  std::string text = absl::StrCat("gpuslice ", status.version());
  // Without the driver, the agent has nothing for a keeper to hold.
  const bool has_driver = !status.driver_version().empty();
  if (has_driver) absl::StrAppend(&text, ", driver ", status.driver_version());
  if (status.simulated()) text += " (simulated)";
  if (has_driver) text += status.keeper() ? ", with a keeper" : ", no keeper";
  text += '\n';
  if (status.drain() == v1::DRAIN_WAITING)
    text += "DRAINING: no slice is made, and the driver is unloaded when the last has ended.\n";
  if (status.drain() == v1::DRAIN_DONE)
    text += "DRAINED: the driver is unloaded until 'gpuslice undrain'.\n";
  if (!status.ledger_error().empty())
    absl::StrAppend(&text, "LEDGER: ", Printable(status.ledger_error()), "\n");
  return text;
}

std::string GpuText(const v1::Status& status, const v1::Gpu& gpu) {
  std::string text = gpu.uuid() + "\n";
  if (!IsLost(gpu)) {
    text =
        absl::StrCat("GPU ", gpu.minor(), "  ", gpu.name(), "  ", text, "  [", Bar(status, gpu),
                     "]\n  ", FormatRoom(gpu.reserved_bytes()), " of ",
                     FormatRoom(gpu.capacity_bytes()), " reserved, ", FormatSize(gpu.used_bytes()),
                     " in use, room for ", FormatRoom(gpu.largest_free_bytes()), "\n");
  }
  if (!gpu.fault().empty()) absl::StrAppend(&text, "  UNHEALTHY: ", Printable(gpu.fault()), "\n");
  return text;
}

std::string SlicesText(const v1::Status& status) {
  if (status.slices().empty()) return "No slices.\n";
  std::vector<Row> rows = {
      {"", "SLICE", "GPU", "SIZE", "USED", "PROCESSES", "REFUSALS", "RAN", "WAITED", "NOTES"}};
  for (int i = 0; i < status.slices_size(); ++i) rows.push_back(RowOf(status, i));
  for (const v1::Slice& slice : status.slices()) {
    if (slice.handle_note().empty()) continue;
    return absl::StrCat(Table(rows), "\nPOSIX fds are used instead of fabric handles: ",
                        Printable(slice.handle_note()), ".\n");
  }
  return Table(rows);
}

std::string WaitingText(const v1::Status& status) {
  std::vector<Row> rows = {{"", "WAITING", "GPUS", "SIZE", "FOR"}};
  for (const v1::WaitingSlice& waiting : status.waiting()) {
    const v1::SliceSpec& spec = waiting.spec();
    rows.push_back({absl::StrCat(rows.size()), spec.name().empty() ? spec.id() : spec.name(),
                    absl::StrCat(std::max(spec.gpu_count(), 1U)), FormatSize(spec.bytes()),
                    WholeSeconds(waiting.seconds())});
  }
  return Table(rows);
}

}  // namespace

std::string StatusText(const v1::Status& status) {
  std::vector<std::string> parts = {Heading(status)};
  for (const v1::Gpu& gpu : status.gpus()) parts.push_back(GpuText(status, gpu));
  parts.push_back(SlicesText(status));
  if (!status.waiting().empty()) parts.push_back(WaitingText(status));
  return absl::StrJoin(parts, "\n");
}

}  // namespace gpuslice::cli
