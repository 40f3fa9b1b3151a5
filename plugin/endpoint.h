#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/files.h"
#include "plugin/grant.h"
#include "plugin/offer.h"

namespace gpuslice::plugin {

inline constexpr char kKubeletSocket[] = "kubelet.sock";

// What the device plugin service serves.
struct Backend {
  std::string domain;
  OfferBoard& offers;
  std::function<absl::Status(const Tokens&)> prepare;
};

// The device plugin service on one socket, registered with one run of the kubelet.
class Endpoint {
 public:
  // Serves on `socket`, and registers with the kubelet whose socket is beside it.
  static absl::StatusOr<std::unique_ptr<Endpoint>> Open(const fs::path& socket,
                                                        const Backend& backend);

  // Stops serving and removes the socket.
  virtual ~Endpoint() = default;

  // The kubelet never opens a device list again once it has ended.
  virtual bool Abandoned() const = 0;
};

}  // namespace gpuslice::plugin
