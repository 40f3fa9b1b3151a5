#pragma once

#include <tuple>

// Turns the rows of entry_points.h into functions. An implementation has its export's parameters,
// returns nothing, and reports failure by throwing.
namespace gpuslice::sim {

template <typename Pointer>
struct Signature;

template <typename Result, typename... Args>
struct Signature<Result (*)(Args...)> {
  using Implementation = void(Args...);
  template <size_t N>
  using Arg = std::tuple_element_t<N, std::tuple<Args...>>;
};

}  // namespace gpuslice::sim

#define SIM_PARAM(F, n) ::gpuslice::sim::Signature<F>::Arg<n> a##n
#define SIM_PARAMS_0(F)
#define SIM_PARAMS_1(F) SIM_PARAM(F, 0)
#define SIM_PARAMS_2(F) SIM_PARAMS_1(F), SIM_PARAM(F, 1)
#define SIM_PARAMS_3(F) SIM_PARAMS_2(F), SIM_PARAM(F, 2)
#define SIM_PARAMS_4(F) SIM_PARAMS_3(F), SIM_PARAM(F, 3)
#define SIM_PARAMS_5(F) SIM_PARAMS_4(F), SIM_PARAM(F, 4)
#define SIM_PARAMS_6(F) SIM_PARAMS_5(F), SIM_PARAM(F, 5)
#define SIM_PARAMS_7(F) SIM_PARAMS_6(F), SIM_PARAM(F, 6)
#define SIM_PARAMS_8(F) SIM_PARAMS_7(F), SIM_PARAM(F, 7)
#define SIM_PARAMS_9(F) SIM_PARAMS_8(F), SIM_PARAM(F, 8)
#define SIM_PARAMS_10(F) SIM_PARAMS_9(F), SIM_PARAM(F, 9)
#define SIM_PARAMS_11(F) SIM_PARAMS_10(F), SIM_PARAM(F, 10)

// The same arguments, each passed through `f`.
#define SIM_ARGS_0(f)
#define SIM_ARGS_1(f) f(a0)
#define SIM_ARGS_2(f) SIM_ARGS_1(f), f(a1)
#define SIM_ARGS_3(f) SIM_ARGS_2(f), f(a2)
#define SIM_ARGS_4(f) SIM_ARGS_3(f), f(a3)
#define SIM_ARGS_5(f) SIM_ARGS_4(f), f(a4)
#define SIM_ARGS_6(f) SIM_ARGS_5(f), f(a5)
#define SIM_ARGS_7(f) SIM_ARGS_6(f), f(a6)
#define SIM_ARGS_8(f) SIM_ARGS_7(f), f(a7)
#define SIM_ARGS_9(f) SIM_ARGS_8(f), f(a8)
#define SIM_ARGS_10(f) SIM_ARGS_9(f), f(a9)
#define SIM_ARGS_11(f) SIM_ARGS_10(f), f(a10)
