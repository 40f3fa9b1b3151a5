#pragma once

#include "gpu/nvml.h"

// Undocumented: where nvidia-smi gets its list of processes.
extern "C" nvmlReturn_t nvmlInternalGetExportTable(const void** table, const void* id);

namespace gpuslice::shim {

// Has nvidia-smi's private table, as driver 580 has it, list the slice's processes. Any other table
// is passed on untouched.
nvmlReturn_t GetExportTable(decltype(&nvmlInternalGetExportTable) real, const void** table,
                            const void* id);

}  // namespace gpuslice::shim
