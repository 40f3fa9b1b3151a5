// The shim's exports, made from hook_table.h.

#include <atomic>
#include <cstring>
#include <new>

#include "client/shim/hooks/handlers.h"
#include "client/shim/hooks/hook_table.h"
#include "client/shim/runtime/checkpoint_barrier.h"
#include "client/shim/runtime/startup.h"
#include "client/shim/support/cancellation.h"
#include "client/shim/support/signature.h"
#include "protocol/named_buffer_api.h"

namespace gpuslice::shim {
namespace {

// The driver's own function for each hook; null if it is too old to have it.
struct Originals {
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GPUSLICE_FIND(name, count, handler) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(RealDriver().Find(#name));
  // NOLINTEND(bugprone-macro-parentheses)
  GPUSLICE_ALL_HOOKS(GPUSLICE_FIND)
#undef GPUSLICE_FIND
};

const Originals& Original() {
  static const Originals originals;
  return originals;
}

// Returns the hook for a function of the driver's, or else that function.
void* Substitute(void* function) {
#define GPUSLICE_COMPARE(name, count, handler) \
  if (function == reinterpret_cast<void*>(Original().name)) return reinterpret_cast<void*>(&::name);
  GPUSLICE_ALL_HOOKS(GPUSLICE_COMPARE)
#undef GPUSLICE_COMPARE
  return function;
}

CUresult Init(decltype(&cuInit) real, unsigned flags) {
  return InitRuntime([&] { return real(flags); });
}

// The driver knows which version of a function the caller means, so ask it and then substitute.
template <typename Real, typename... Rest>
CUresult GetProcAddress(Real real, const char* symbol, void** function, Rest... rest) {
  if (symbol != nullptr && function != nullptr && std::strcmp(symbol, kNamedBufferSymbol) == 0) {
    const CUresult result = real("cuInit", function, rest...);  // Fills in the status.
    *function = const_cast<void*>(NamedBuffers());
    return result;
  }
  const CUresult result = real(symbol, function, rest...);
  if (result == CUDA_SUCCESS && *function != nullptr) *function = Substitute(*function);
  return result;
}

// No exception reaches the program.
template <typename Real, typename Handler>
CUresult Guarded(Real Originals::*original, Handler handler) {
  const Uncancellable uncancellable;
  try {
    const Real real = Original().*original;
    return real != nullptr ? handler(real) : CUDA_ERROR_NOT_SUPPORTED;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception&) {
    return CUDA_ERROR_UNKNOWN;
  }
}

// As Guarded, for a handler that also takes the runtime.
template <typename Real, typename Handler>
CUresult WithRuntime(Real Originals::*original, Handler handler) {
  return Guarded(original, [&](Real real) {
    CheckpointBarrier::Wait();
    CUresult why = CUDA_SUCCESS;
    Runtime* runtime = GetRuntime(why);
    return runtime != nullptr ? handler(*runtime, real) : why;
  });
}

constexpr DefaultStream DefaultStreamOf(std::string_view name) {
  return name.ends_with("_ptsz") || name.ends_with("_ptds") ? kThreadStream : kLegacyStream;
}

// Returns the stream that a call's arguments name, or null.
template <typename... Arguments>
CUstream StreamIn(Arguments... arguments) {
  CUstream stream = nullptr;
  auto look_at = [&]<typename Argument>([[maybe_unused]] Argument argument) {
    if constexpr (std::is_same_v<Argument, CUstream>) stream = argument;
    if constexpr (std::is_same_v<Argument, const CUlaunchConfig*>)
      stream = argument != nullptr ? argument->hStream : nullptr;
  };
  (look_at(arguments), ...);
  return stream;
}

enum StreamCall { kWork, kWaits };

[[gnu::noinline]] void TellGate(StreamCall call, CUstream stream) try {
  const Uncancellable uncancellable;
  CUresult why = CUDA_SUCCESS;
  if (Runtime* rt = GetRuntime(why))
    call == kWork ? rt->gate.BeforeWork(stream) : rt->gate.EndWork(stream);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): this one call goes ungated.
}

[[gnu::cold, gnu::noinline]] void TellGateOf(CUresult failure) {
  if (Runtime* rt = internal::runtime) rt->gate.NoteFailure(failure);
}

template <StreamCall kCall, DefaultStream kDefault, typename Real, typename... Arguments>
CUresult AfterBarrier(Real Originals::*original, Arguments... arguments) {
  CheckpointBarrier::Wait();
  if (Gate::IsOn()) TellGate(kCall, Named<kDefault>(StreamIn(arguments...)));
  const Real real = Original().*original;
  const CUresult result = real != nullptr ? real(arguments...) : CUDA_ERROR_NOT_SUPPORTED;
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) TellGateOf(result);
  return result;
}

// A kernel's later launches pay for no guard: nothing in Call throws or holds anything. Each page
// that it touches shows in a launch's time, so it reads few words and the rest is apart.
template <auto kOriginal, size_t kKernel, DefaultStream kDefault, typename Real>
class Launch;

template <auto kOriginal, size_t kKernel, DefaultStream kDefault, typename... Arguments>
class Launch<kOriginal, kKernel, kDefault, CUresult (*)(Arguments...)> {
 public:
  [[gnu::always_inline]] static CUresult Call(Arguments... arguments) {
    const Real real = direct.load(std::memory_order_acquire);
    if (real == nullptr || !UsedCode::SurelyLaunched(KernelOf(arguments...))) [[unlikely]]
      return First(arguments...);
    if (Gate::IsOn()) [[unlikely]]
      TellGate(kWork, Named<kDefault>(StreamIn(arguments...)));
    const CUresult result = real(arguments...);
    return result == CUDA_SUCCESS ? result : Again(result, arguments...);
  }

 private:
  using Real = CUresult (*)(Arguments...);

  [[gnu::always_inline]] static CUfunction KernelOf(Arguments... arguments) {
    return std::get<kKernel>(std::tuple(arguments...));
  }

  [[gnu::noinline]] static CUresult First(Arguments... arguments) {
    return WithRuntime(kOriginal, [=](Runtime& rt, Real real) {
      if (direct.load(std::memory_order_relaxed) == nullptr)
        direct.store(real, std::memory_order_release);
      auto launch = [&] {
        return rt.gate.SlowLaunch(Named<kDefault>(StreamIn(arguments...)), /*long_running=*/false,
                                  [&] { return real(arguments...); });
      };
      return LaunchKernel(rt, KernelOf(arguments...), std::ref(launch));
    });
  }

  [[gnu::cold, gnu::noinline]] static CUresult Again(CUresult failure, Arguments... arguments) {
    return WithRuntime(kOriginal, [=](Runtime& rt, Real real) {
      return RetryWithLoan(rt, failure, [&] { return real(arguments...); });
    });
  }

  // The driver's function, once the runtime has started. After a fork the driver itself refuses.
  static inline std::atomic<Real> direct = nullptr;
};

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define GPUSLICE_EXPORT(name, count, handler)                            \
  extern "C" CUresult name(GPUSLICE_PARAMETERS_##count(::name)) {        \
    return WithRuntime(&Originals::name, [&](Runtime& rt, auto real) {   \
      return handler(rt, real GPUSLICE_AND(GPUSLICE_ARGUMENTS_##count)); \
    });                                                                  \
  }
#define GPUSLICE_EXPORT_LAUNCH(name, count, kernel)                                           \
  extern "C" CUresult name(GPUSLICE_PARAMETERS_##count(::name)) {                             \
    return Launch<&Originals::name, kernel, DefaultStreamOf(#name), decltype(&::name)>::Call( \
        GPUSLICE_ARGUMENTS_##count);                                                          \
  }
#define GPUSLICE_EXPORT_BARRIER(name, count, call)                                 \
  extern "C" CUresult name(GPUSLICE_PARAMETERS_##count(::name)) {                  \
    return AfterBarrier<call, DefaultStreamOf(#name)>(&Originals::name,            \
                                                      GPUSLICE_ARGUMENTS_##count); \
  }
#define GPUSLICE_EXPORT_EARLY(name, count, handler)                                       \
  extern "C" CUresult name(GPUSLICE_PARAMETERS_##count(::name)) {                         \
    return Guarded(&Originals::name,                                                      \
                   [&](auto real) { return handler(real, GPUSLICE_ARGUMENTS_##count); }); \
  }
// NOLINTEND(bugprone-macro-parentheses)
GPUSLICE_HOOKS(GPUSLICE_EXPORT)
GPUSLICE_LAUNCH_HOOKS(GPUSLICE_EXPORT_LAUNCH)
GPUSLICE_BARRIER_HOOKS(GPUSLICE_EXPORT_BARRIER)
GPUSLICE_EARLY_HOOKS(GPUSLICE_EXPORT_EARLY)

}  // namespace gpuslice::shim
