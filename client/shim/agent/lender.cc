#include "client/shim/agent/lender.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace gpuslice::shim {

CUresult Lender::RequestWithRetries(size_t gpu, const std::function<CUresult(uint32_t)>& attempt) {
  auto lacks_room = [](CUresult result) {
    return result == kTryAgain || result == CUDA_ERROR_OUT_OF_MEMORY;
  };
  CUresult result = attempt(wire::kTrial);
  if (!lacks_room(result)) return result;
  release_caches_(gpu, Extent::kShortfall);
  result = attempt(wire::kTrial);
  if (!lacks_room(result)) return result;
  // While the agent only needs a moment, the rest of the cache stays.
  Extent extent = result == kTryAgain ? Extent::kShortfall : Extent::kAll;
  for (RequestBackoff backoff;; std::this_thread::sleep_for(backoff.NextPause())) {
    if (backoff.last_try()) extent = Extent::kAll;
    release_caches_(gpu, extent);
    result = attempt(backoff.last_try() ? uint32_t{wire::kLastTry} : 0);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && std::exchange(extent, Extent::kAll) != Extent::kAll)
      continue;
    if (result != kTryAgain) return result;
    if (backoff.last_try()) return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

CUresult Lender::MapWithRetries(size_t gpu, const std::function<CUresult(uint32_t)>& attempt) {
  CUresult result = RequestWithRetries(gpu, attempt);
  if (result != kNoRoomToMap) return result;
  Bytes loan = 0;
  result = Borrow(gpu, 4 * kPage, wire::kUpTo, loan);
  if (result != CUDA_SUCCESS) return result;
  result = RequestWithRetries(gpu, attempt);
  connection_.Settle(gpu, {.open = -loan});
  return result == kNoRoomToMap ? CUDA_ERROR_OUT_OF_MEMORY : result;
}

CUresult Lender::AskForLoan(size_t gpu, Bytes size, uint32_t flags, Bytes& loan) {
  const std::optional<Answer> answer =
      connection_.Ask({.head = {.op = wire::Op::kBorrow,
                                .gpu = static_cast<uint8_t>(gpu),
                                .flags = flags,
                                .bytes = std::min(size, kMaxBytes)}});
  loan = answer ? answer->head.bytes : 0;
  return ResultOf(answer);
}

CUresult Lender::Borrow(size_t gpu, Bytes size, uint32_t flags, Bytes& loan) {
  loan = 0;
  if (size == 0) return CUDA_SUCCESS;
  return RequestWithRetries(gpu, [&](uint32_t attempt_flags) {
    return AskForLoan(gpu, size, flags | attempt_flags, loan);
  });
}

Bytes Lender::BorrowIfIdle(size_t gpu, Bytes size) {
  Bytes loan = 0;
  AskForLoan(gpu, size, wire::kTrial, loan);
  return loan;
}

CUresult Lender::TryUnderLoans(size_t gpu, LoanRetries retries, uint32_t flags,
                               const std::function<Outcome(Bytes loan)>& attempt) {
  for (;; std::this_thread::sleep_for(retries.pause())) {
    Bytes loan = 0;
    Bytes margin = 0;
    if (const CUresult lent = Borrow(gpu, retries.loan(), flags, loan); lent != CUDA_SUCCESS)
      return lent;
    Borrow(gpu, retries.margin(), wire::kUpTo, margin);
    const uint64_t epoch = connection_.epoch();
    const Outcome outcome = attempt(loan + margin);
    if (outcome.result != CUDA_ERROR_OUT_OF_MEMORY || outcome.over_limit ||
        !retries.Retry({loan, outcome.contended, epoch != connection_.epoch()})) {
      return outcome.result;
    }
  }
}

CUresult Lender::Lend(size_t gpu, const wire::Loans& charge, const Call& call, uint32_t flags) {
  const Bytes cost = charge.lent + charge.unlisted;
  return TryUnderLoans(gpu, LoanRetries::Bounded(cost, cost), flags, [&](Bytes loan) {
    const CUresult result = call();
    wire::Loans change = result == CUDA_SUCCESS ? charge : wire::Loans{};
    change.open = -loan;
    connection_.Settle(gpu, change);
    return Outcome{result};
  });
}

CUresult Lender::Announce(size_t gpu, const Undo& undo, int contexts, bool had_loan) {
  uint32_t flags = connection_.Settle(gpu, {.contexts = contexts}, /*announced=*/true);
  for (RequestBackoff backoff; undo && (flags & wire::kRecalling) != 0 && !backoff.last_try();) {
    release_caches_(gpu, Extent::kShortfall);
    std::this_thread::sleep_for(backoff.NextPause());
    flags = connection_.Settle(gpu, {}, /*announced=*/true);
  }
  if ((flags & wire::kOverLimit) == 0 || !undo) return CUDA_SUCCESS;
  // With no loan, nothing has yet made this process give back its caches, and the agent's figure
  // for them may be out of date.
  if (!had_loan && !StaysOverLimit(gpu)) return CUDA_SUCCESS;
  undo();
  connection_.Settle(gpu, {.contexts = -contexts});
  return CUDA_ERROR_OUT_OF_MEMORY;
}

bool Lender::StaysOverLimit(size_t gpu) {
  if (!connection_.MayBeOverLimit(gpu)) return false;
  release_caches_(gpu, Extent::kAll);
  return (connection_.Settle(gpu, {}) & wire::kOverLimit) != 0;
}

CUresult Lender::LendByGuess(size_t gpu, Bytes guess, const Call& call, const Undo& undo,
                             int contexts) {
  return TryUnderLoans(gpu, LoanRetries::Unbounded(guess), wire::kUpTo, [&](Bytes loan) {
    if (const CUresult result = call(); result != CUDA_SUCCESS) {
      const uint32_t flags = connection_.Settle(gpu, {.open = -loan});
      return Outcome{result, (flags & wire::kContended) != 0};
    }
    // The loan stays open meanwhile, which keeps the watchdog from acting on an excess.
    const CUresult result = Announce(gpu, undo, contexts, loan > 0);
    if (loan > 0) connection_.Settle(gpu, {.open = -loan});
    return Outcome{.result = result, .over_limit = result != CUDA_SUCCESS};
  });
}

}  // namespace gpuslice::shim
