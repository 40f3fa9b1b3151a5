#pragma once

namespace gpuslice::plugin {

// What the device plugin offers to the kubelet. With DRA there are none.
struct TokenCount {
  int offered = 0;
  int unusable = 0;  // Of those, how many stand for memory that no pod could have now.
};

}  // namespace gpuslice::plugin
