// The shim's exports, made from hook_table.h.

#include <atomic>
#include <cstring>
#include <new>

#include "client/named_buffer_api.h"
#include "client/shim/cancellation.h"
#include "client/shim/handlers.h"
#include "client/shim/hook_table.h"
#include "client/shim/signature.h"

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
  return Runtime::Init([&] { return real(flags); });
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
    CUresult why = CUDA_SUCCESS;
    Runtime* runtime = Runtime::Get(why);
    return runtime != nullptr ? handler(*runtime, real) : why;
  });
}

// While the driver has room, a launch pays for no guard: nothing in Call throws or holds anything.
// Each page that it touches shows in a launch's time, so it reads one word and the rest is apart.
template <auto kOriginal, typename Handler, typename Real>
class Launch;

template <auto kOriginal, typename Handler, typename... Arguments>
class Launch<kOriginal, Handler, CUresult (*)(Arguments...)> {
 public:
  [[gnu::always_inline]] static CUresult Call(Arguments... arguments) {
    const Real real = direct.load(std::memory_order_acquire);
    if (real == nullptr) [[unlikely]]
      return First(arguments...);
    const CUresult result = real(arguments...);
    return result != CUDA_ERROR_OUT_OF_MEMORY ? result : Again(arguments...);
  }

 private:
  using Real = CUresult (*)(Arguments...);

  [[gnu::cold, gnu::noinline]] static CUresult First(Arguments... arguments) {
    const CUresult result = WithRuntime(kOriginal, [=](Runtime&, Real real) {
      direct.store(real, std::memory_order_release);
      return real(arguments...);
    });
    return result != CUDA_ERROR_OUT_OF_MEMORY ? result : Again(arguments...);
  }

  [[gnu::cold, gnu::noinline]] static CUresult Again(Arguments... arguments) {
    return WithRuntime(kOriginal,
                       [=](Runtime& rt, Real real) { return Handler{}(rt, real, arguments...); });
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
#define GPUSLICE_EXPORT_LAUNCH(name, count, handler)                                               \
  extern "C" CUresult name(GPUSLICE_PARAMETERS_##count(::name)) {                                  \
    using Handler = decltype([](Runtime& rt, auto... rest) { return handler(rt, rest...); });      \
    return Launch<&Originals::name, Handler, decltype(&::name)>::Call(GPUSLICE_ARGUMENTS_##count); \
  }
#define GPUSLICE_EXPORT_EARLY(name, count, handler)                                       \
  extern "C" CUresult name(GPUSLICE_PARAMETERS_##count(::name)) {                         \
    return Guarded(&Originals::name,                                                      \
                   [&](auto real) { return handler(real, GPUSLICE_ARGUMENTS_##count); }); \
  }
// NOLINTEND(bugprone-macro-parentheses)
GPUSLICE_HOOKS(GPUSLICE_EXPORT)
GPUSLICE_LAUNCH_HOOKS(GPUSLICE_EXPORT_LAUNCH)
GPUSLICE_EARLY_HOOKS(GPUSLICE_EXPORT_EARLY)

}  // namespace gpuslice::shim
