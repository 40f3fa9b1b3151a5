#pragma once

#include <algorithm>
#include <cstdint>

#include "base/bytes.h"

namespace gpuslice::shim {

inline constexpr Bytes kPoolStep = 32_MiB;  // The driver grows a pool by multiples of this.

// What a pool really has, and what it would have on a bare GPU, where it is trimmed whenever the
// program says so.
class PoolFigures {
 public:
  Bytes reserved() const { return reserved_; }
  Bytes used() const { return used_; }
  Bytes idle() const { return reserved_ - used_; }
  Bytes shown() const { return shown_; }
  Bytes highest_shown() const { return highest_shown_; }
  // What it has only because it wasn't trimmed.
  Bytes kept() const { return reserved_ - shown_; }

  // Takes the driver's present figures.
  void Update(Bytes reserved, Bytes used) {
    shown_ += std::max<Bytes>(reserved - reserved_, 0);
    reserved_ = reserved;
    used_ = used;
    Show(std::max(shown_, RoundUp(used, kPoolStep)));
  }

  // Notes that the driver would now have trimmed the pool to `keep`.
  void PretendTrim(uint64_t keep) {
    const auto kept = static_cast<Bytes>(std::min<uint64_t>(keep, kMaxBytes));
    Show(std::min(shown_, RoundUp(std::max(used_, kept), kPoolStep)));
  }
  // Notes that a real trim has left all this.
  void ShowAll() { Show(reserved_); }
  void ResetHighest() { highest_shown_ = shown_; }

  // Returns true, and counts `size`, if allocating that can't change any figure but the use.
  bool TakeQuietly(Bytes size) {
    if (size > quiet_) return false;
    quiet_ -= size;
    return true;
  }

 private:
  void Show(Bytes shown) {
    shown_ = std::min(shown, reserved_);
    highest_shown_ = std::max(highest_shown_, shown_);
    quiet_ = shown_ - used_;
  }

  Bytes reserved_ = 0;
  Bytes used_ = 0;  // At the last update.
  Bytes shown_ = 0;
  Bytes highest_shown_ = 0;
  Bytes quiet_ = 0;
};

}  // namespace gpuslice::shim
