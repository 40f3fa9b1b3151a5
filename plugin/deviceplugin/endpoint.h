#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/files.h"
#include "plugin/deviceplugin/grant.h"
#include "plugin/deviceplugin/offer.h"
#include "plugin/slices/metrics.h"
#include "protos/device_plugin.pb.h"

namespace gpuslice::plugin {

inline constexpr char kKubeletSocket[] = "kubelet.sock";

inline v1beta1::ListAndWatchResponse ToDeviceList(const Offer& offer) {
  v1beta1::ListAndWatchResponse list;
  for (const std::string& token : offer) {
    v1beta1::Device& device = *list.add_devices();
    device.set_id(token);
    device.set_health("Healthy");
  }
  return list;
}

// What the device plugin service serves.
struct Backend {
  std::string domain;
  OfferBoard& offers;
  Metrics& metrics;
  // Is told of each grant before the kubelet is. It must not wait.
  std::function<void(const std::string& id, const Tokens&)> promise;
  // As Preparer::Prepare.
  std::function<absl::Status(const Tokens&, const std::function<bool()>& pause)> prepare;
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
