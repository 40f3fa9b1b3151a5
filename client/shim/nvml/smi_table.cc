#include "client/shim/nvml/smi_table.h"

#include <algorithm>
#include <cstring>

#include "client/shim/nvml/query.h"

namespace gpuslice::shim {
namespace {

constexpr unsigned char kTableId[] = {0xc4, 0xfe, 0x3e, 0x6c};
constexpr size_t kTableSize = 2160;  // Its first word.
constexpr size_t kComputeProcesses = 213;

struct Process {
  unsigned pid;
  unsigned long long used;
  char rest[4112];
};
using List = nvmlReturn_t (*)(nvmlDevice_t, unsigned*, Process*);

const void* patched_table[kTableSize / sizeof(void*)];
List real_list = nullptr;

nvmlReturn_t ListSlice(nvmlDevice_t device, unsigned* count, Process* processes) {
  const nvmlReturn_t result = real_list(device, count, processes);
  wire::Message gpu;
  if (result != NVML_SUCCESS || *count == 0 ||
      QueryGpu(device, wire::kProcesses, gpu) != NVML_SUCCESS)
    return result;
  Process* kept = processes;
  for (const Process& process : std::span(processes, *count)) {
    const auto ours = std::ranges::find(gpu.entries, process.pid, &wire::Entry::id);
    if (ours == gpu.entries.end()) continue;
    std::memmove(kept, &process, sizeof(process));
    kept++->used = ours->bytes;
  }
  *count = kept - processes;
  return result;
}

}  // namespace

nvmlReturn_t GetExportTable(decltype(&nvmlInternalGetExportTable) real, const void** table,
                            const void* id) {
  const nvmlReturn_t result = real(table, id);
  if (result != NVML_SUCCESS || std::memcmp(id, kTableId, sizeof(kTableId)) != 0 ||
      *static_cast<const size_t*>(*table) != kTableSize) {
    return result;
  }
  static const void* const patched = [&] {
    std::memcpy(patched_table, *table, kTableSize);
    const void*& list = patched_table[kComputeProcesses];
    real_list = reinterpret_cast<List>(const_cast<void*>(list));
    list = reinterpret_cast<const void*>(&ListSlice);
    return patched_table;
  }();
  *table = patched;
  return result;
}

}  // namespace gpuslice::shim
