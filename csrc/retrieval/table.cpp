// Compiled once for each instruction set, with HOTLOOP_ISA and HOTLOOP_VECTOR_BYTES set by CMake.
#include "kernels/simd.h"
#include "retrieval/scans.h"

namespace hotloop::HOTLOOP_ISA {
namespace {

using namespace retrieval;
using Counts = Mask<F64>;

constexpr int L = kLanes<double>;
constexpr double kHighestGain = 1e100;  // so that sums cannot overflow

HOTLOOP_KERNEL Census clean(double* scores, double* gains, int64_t n, Rules rules) {
  const F64 lowest = splat<F64>(-kInfinity);
  for (int i = 0; i < kSlack; i += L) write(scores + n + i, lowest), write(gains + n + i, F64{});
  Counts padding{}, listed{}, nans{}, relevant{}, good = ~Counts{};
  F64 top{};
  for (int64_t i = 0; i < n; i += L) {
    const F64 given = read<F64>(gains + i);
    const Counts pads = given == rules.ignored;
    const F64 score = pads ? lowest : read<F64>(scores + i), gain = F64(Counts(given) & ~pads);
    padding -= pads, listed -= score != lowest, nans -= score != score, relevant -= gain >= rules.min_relevance;
    good &= gain >= 0;
    top = max(gain, top);
    write(scores + i, max(score, lowest)), write(gains + i, gain);
  }
  const double top_gain = max_of(top);
  const bool valid = !any(~good) && top_gain <= kHighestGain;
  return {n - sum_of(padding), sum_of(listed), sum_of(nans), sum_of(relevant), top_gain, valid};
}

HOTLOOP_KERNEL void group_maxima(const double* scores, int64_t n, int64_t groups, double* out) {
  for (int64_t first = 0; first < groups; first += kSlack) {
    F64 top[kSlack / L];
    for (F64& each : top) each = splat<F64>(-kInfinity);
    for (int64_t i = first; i < n; i += groups) {
      for (int j = 0; j < kSlack / L; ++j) top[j] = max(top[j], read<F64>(scores + i + j * L));
    }
    for (int j = 0; j < kSlack / L; ++j) write(out + first + j * L, top[j]);
  }
}

HOTLOOP_KERNEL double kth_highest(const double* values, int64_t n, int64_t k) {
  F64 least = splat<F64>(kInfinity);
  for (int64_t first = 0; first < n; first += kSlack) {
    Counts above[kSlack / L] = {};
    for (int64_t i = 0; i < n; ++i) {
      for (int j = 0; j < kSlack / L; ++j) above[j] -= read<F64>(values + first + j * L) < values[i];
    }
    for (int j = 0; j < kSlack / L; ++j) least = above[j] < k ? min(least, read<F64>(values + first + j * L)) : least;
  }
  return min_of(least);
}

HOTLOOP_KERNEL int64_t find_at_least(const double* scores, const double* gains, int64_t n, double least, int64_t* out) {
  int64_t found = 0;
  for (int64_t first = 0; first < n; first += 64) {
    uint64_t bits = 0;
    for (int i = 0; i < min<int64_t>(64, n - first); i += L) {
      const Counts high = read<F64>(scores + first + i) >= least;
      bits |= lane_bits(gains ? high | (read<F64>(gains + first + i) > 0) : high) << i;
    }
    for (; bits; bits &= bits - 1) out[found++] = first + __builtin_ctzll(bits);
  }
  return found;
}

HOTLOOP_KERNEL Place place(const double* scores, int64_t n, double score) {
  Counts above{}, tied{};
  for (int64_t i = 0; i < n; i += L) above -= read<F64>(scores + i) > score, tied -= read<F64>(scores + i) == score;
  return {sum_of(above), sum_of(tied)};
}

HOTLOOP_KERNEL Level level(const double* gains, int64_t n, double gain) {
  Counts count{};
  F64 next{};
  for (int64_t i = 0; i < n; i += L) {
    const F64 each = read<F64>(gains + i);
    count -= each == gain;
    next = max(next, F64(Counts(each) & (each < gain)));
  }
  return {sum_of(count), max_of(next)};
}

}  // namespace

extern const Scans retrieval_scans = {clean, group_maxima, kth_highest, find_at_least, place, level};

}  // namespace hotloop::HOTLOOP_ISA
