#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace gpuslice::plugin {

// The Kubernetes API server. An error is UNAVAILABLE if trying again may help. Thread-safe.
class ApiServer {
 public:
  using LineHandler = std::function<absl::Status(std::string_view)>;

  virtual ~ApiServer() = default;

  // Passes on each line of the answer as it arrives, until `on_line` returns an error.
  virtual absl::Status Get(const std::string& path, const std::stop_token& stop,
                           const LineHandler& on_line) = 0;
  virtual absl::Status Post(const std::string& path, const std::string& json,
                            const std::stop_token& stop) = 0;
  // Applies a JSON merge patch. The error is ABORTED if it names a resourceVersion that has passed.
  virtual absl::Status Patch(const std::string& path, const std::string& json,
                             const std::stop_token& stop) = 0;
  // Creates or updates an object by server-side apply, and returns it as it was stored.
  virtual absl::StatusOr<std::string> Apply(const std::string& path, const std::string& json,
                                            bool dry_run, const std::stop_token& stop) = 0;
};

// Returns `name` escaped, so that it is one part of a path or one value of a query.
inline std::string UrlPart(const std::string& name) {
  std::string part;
  for (const unsigned char letter : name) {
    const bool plain =
        absl::ascii_isalnum(letter) || letter == '-' || (letter == '.' && !name.starts_with('.'));
    part += plain ? std::string(1, static_cast<char>(letter))
                  : absl::StrCat("%", absl::Hex(letter, absl::kZeroPad2));
  }
  return part;
}

// Uses the address and the service account that Kubernetes gives a pod. Call it before the first
// thread starts.
absl::StatusOr<std::unique_ptr<ApiServer>> ConnectInCluster();

}  // namespace gpuslice::plugin
