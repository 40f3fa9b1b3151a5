#include "plugin/slices/annotations.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "control/compute_settings.h"

namespace gpuslice::plugin {
namespace {

constexpr char kGpus[] = "gpus";
constexpr char kAllocator[] = "allocator";
constexpr char kHandleType[] = "handle-type";
constexpr char kPlacement[] = "placement";
constexpr char kTargetMemory[] = "target-memory";
constexpr char kMaxMemory[] = "max-memory";
constexpr char kComputeLimit[] = "compute-limit";
constexpr char kComputePriority[] = "compute-priority";
constexpr char kConcurrent[] = "concurrent";
constexpr std::array<const char*, 9> kNames = {kGpus,         kAllocator,       kHandleType,
                                               kPlacement,    kTargetMemory,    kMaxMemory,
                                               kComputeLimit, kComputePriority, kConcurrent};

// Drops the quotes that a shell or a template can leave around a value.
std::string Unwrap(const std::string& text) {
  std::string value = Trim(text);
  const bool quoted = value.size() >= 2 && value.front() == value.back() &&
                      (value.front() == '"' || value.front() == '\'');
  return quoted ? Trim(value.substr(1, value.size() - 2)) : value;
}

// Returns the part of `text` that is for `container`; empty if none is.
absl::StatusOr<std::string> ValueFor(const Pod& pod, const std::string& container,
                                     const std::string& text) {
  if (text.find('=') == std::string::npos) return text;
  std::map<std::string, std::string> values;  // By container; "" is for the rest.
  for (const auto part : absl::StrSplit(text, absl::ByAnyChar(",\n"), absl::SkipWhitespace())) {
    const std::string entry(part);
    const size_t equals = entry.find('=');
    const bool named = equals != std::string::npos;
    const std::string name = named ? absl::AsciiStrToLower(Trim(entry.substr(0, equals))) : "";
    if (named && !pod.containers.contains(name)) {
      return absl::InvalidArgumentError(absl::StrCat("the pod has no container ", Quote(name),
                                                     "; it has ",
                                                     absl::StrJoin(pod.containers, ", ")));
    }
    const std::string value = Unwrap(named ? entry.substr(equals + 1) : entry);
    if (value.empty() || !values.emplace(name, value).second) {
      return absl::InvalidArgumentError(absl::StrCat(
          Quote(text), " must give each container one value, as in NAME=VALUE,NAME=VALUE"));
    }
  }
  return values.contains(container) ? values[container] : values[""];
}

// Returns `parse` of the annotation's value for `container`, or `fallback` if it has none.
template <class T, class Parse>
absl::StatusOr<T> Read(const Pod& pod, const std::string& container, const std::string& domain,
                       const char* name, T fallback, Parse parse) {
  const std::string key = absl::StrCat(domain, "/", name);
  T result = fallback;
  const std::string* found_as = nullptr;
  for (const auto& [typed, text] : pod.annotations) {
    if (absl::AsciiStrToLower(typed) != key) continue;
    const absl::StatusOr<std::string> value = ValueFor(pod, container, Unwrap(text));
    if (!value.ok()) return Annotate(value.status(), key);
    if (value->empty()) continue;
    const absl::StatusOr<T> parsed = parse(*value);
    if (!parsed.ok()) return Annotate(parsed.status(), key);
    if (found_as != nullptr && *parsed != result) {
      return absl::InvalidArgumentError(absl::StrCat("the annotations ", Quote(*found_as), " and ",
                                                     Quote(typed), " disagree; remove one"));
    }
    result = *parsed;
    found_as = &typed;
  }
  return result;
}

absl::StatusOr<uint32_t> ParseGpus(const std::string& text) {
  uint32_t count = 0;
  if (absl::SimpleAtoi(text, &count) && count > 0) return count;
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(text), " is not a number of GPUs; write 1 or more"));
}

absl::StatusOr<v1::Allocator> ParseAllocator(const std::string& text) {
  v1::Allocator allocator{};
  if (v1::Allocator_Parse("ALLOCATOR_" + absl::AsciiStrToUpper(text), &allocator)) return allocator;
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is not auto, arena or driver"));
}

absl::StatusOr<v1::HandleType> ParseHandleType(const std::string& text) {
  v1::HandleType type{};
  if (v1::HandleType_Parse("HANDLE_TYPE_" + absl::AsciiStrToUpper(text), &type)) return type;
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is not auto, posix or fabric"));
}

absl::StatusOr<v1::Placement> ParsePlacement(const std::string& text) {
  if (absl::AsciiStrToLower(text) == "binpack") return v1::PLACEMENT_BINPACK;
  if (absl::AsciiStrToLower(text) == "spread") return v1::PLACEMENT_SPREAD;
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is not binpack or spread"));
}

absl::StatusOr<bool> ParseBool(const std::string& text) {
  if (absl::AsciiStrToLower(text) == "true") return true;
  if (absl::AsciiStrToLower(text) == "false") return false;
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is not true or false"));
}

size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replace, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

absl::StatusOr<Shape> ReadShape(const Pod& pod, const std::string& container,
                                const std::string& domain) {
  Shape shape;
  ASSIGN_OR_RETURN(shape.gpus, Read(pod, container, domain, kGpus, shape.gpus, ParseGpus));
  ASSIGN_OR_RETURN(shape.allocator,
                   Read(pod, container, domain, kAllocator, shape.allocator, ParseAllocator));
  ASSIGN_OR_RETURN(shape.handle_type,
                   Read(pod, container, domain, kHandleType, shape.handle_type, ParseHandleType));
  ASSIGN_OR_RETURN(shape.placement,
                   Read(pod, container, domain, kPlacement, shape.placement, ParsePlacement));
  ASSIGN_OR_RETURN(shape.concurrent,
                   Read(pod, container, domain, kConcurrent, shape.concurrent, ParseBool));
  return shape;
}

bool ComputeSettings::ApplyTo(v1::Compute& compute) const {
  const v1::Compute before = compute;
  if (limit_percent.ok()) compute.set_limit_percent(*limit_percent);
  if (priority.ok()) compute.set_priority(*priority);
  return compute.limit_percent() != before.limit_percent() ||
         compute.priority() != before.priority();
}

ComputeSettings ReadCompute(const Pod& pod, const std::string& container,
                            const std::string& domain) {
  return {Read(pod, container, domain, kComputeLimit, uint32_t{0}, ParseComputeLimit),
          Read(pod, container, domain, kComputePriority, v1::COMPUTE_PRIORITY_NORMAL,
               ParseComputePriority)};
}

Sizes ReadSizes(const Pod& pod, const std::string& container, const std::string& domain,
                Bytes request, double max_factor) {
  const auto most = static_cast<Bytes>(static_cast<double>(request) * max_factor);
  auto bounded = [&](const std::string& text) -> absl::StatusOr<Bytes> {
    ASSIGN_OR_RETURN(const Bytes size, ParseSize(text));
    if (size <= most) return size;
    return absl::OutOfRangeError(
        absl::StrCat(FormatSize(size), " is too large: a request of ", FormatSize(request),
                     " may grow to ", FormatRoom(most), " (growth.maxFactor is ", max_factor, ")"));
  };
  auto target = [&](const std::string& text) -> absl::StatusOr<Bytes> {
    ASSIGN_OR_RETURN(const Bytes size, bounded(text));
    if (size > 0) return size;
    return absl::InvalidArgumentError("a slice can't be empty; write a size such as 1Gi");
  };
  auto ceiling = [&](const std::string& text) -> absl::StatusOr<Bytes> {
    ASSIGN_OR_RETURN(const Bytes size, bounded(text));
    if (size == 0 || size >= request) return size;
    return absl::OutOfRangeError(
        absl::StrCat(FormatSize(size), " is less than the request of ", FormatSize(request)));
  };
  return {Read(pod, container, domain, kTargetMemory, request, target),
          Read(pod, container, domain, kMaxMemory, Bytes{0}, ceiling)};
}

std::vector<std::string> FindMisspeltAnnotations(const Pod& pod, const std::string& domain) {
  constexpr size_t kNear = 3;
  std::vector<std::string> problems;
  for (const auto& annotation : pod.annotations) {
    const std::string key = absl::AsciiStrToLower(annotation.first);
    const size_t slash = key.find('/');
    if (slash == std::string::npos) continue;
    const std::string prefix = key.substr(0, slash);
    const std::string name = key.substr(slash + 1);
    if (prefix == domain && name == "memory-gib") {
      problems.push_back(absl::StrCat("the annotation ", Quote(annotation.first),
                                      " has no effect; it goes in a container's resources.limits"));
      continue;
    }
    const char* nearest =
        std::ranges::min(kNames, {}, [&](const char* known) { return EditDistance(name, known); });
    const bool suspect = prefix == domain
                             ? name != nearest
                             : name == nearest && EditDistance(prefix, domain) <= kNear;
    if (!suspect) continue;
    problems.push_back(absl::StrCat(
        "the annotation ", Quote(annotation.first), " has no effect; ",
        EditDistance(name, nearest) <= kNear
            ? absl::StrCat("did you mean ", domain, "/", nearest, "?")
            : absl::StrCat("the names under ", domain, "/ are ", absl::StrJoin(kNames, ", "))));
  }
  return problems;
}

void ReportMisspeltAnnotations(const Pod& pod, const std::string& domain, EventSink& events) {
  if (pod.ending) return;
  for (const std::string& problem : FindMisspeltAnnotations(pod, domain)) {
    events.Record(Event::Warning(pod, "", "InvalidAnnotation", problem));
  }
}

}  // namespace gpuslice::plugin
