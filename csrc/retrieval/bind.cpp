#include "retrieval/bind.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <cmath>
#include <numeric>
#include <optional>

#include "engine/isa.h"
#include "engine/subnormals.h"
#include "engine/threads.h"
#include "python/import.h"
#include "python/without_gil.h"
#include "retrieval/judge.h"
#include "retrieval/numbering.h"

namespace nb = nanobind;

namespace hotloop {

namespace baseline { extern const retrieval::Scans retrieval_scans; }
namespace avx2 { extern const retrieval::Scans retrieval_scans; }
namespace avx512 { extern const retrieval::Scans retrieval_scans; }
namespace neon { extern const retrieval::Scans retrieval_scans; }

namespace {

using namespace retrieval;
using Asks = std::vector<std::pair<int, int64_t>>;

constexpr int64_t kSmall = 1 << 12;  // candidates that are worth neither threads nor giving up the GIL
constexpr double kSecondsPerCandidate = 4e-9;
enum TableRow { kAmounts, kNans, kFirstValues };

void require(bool holds) {
  if (!holds) throw nb::value_error("hotloop._core.retrieval got arguments of the wrong dtype, shape or range.");
}

Array imported(nb::handle object, int ndim, const Array* like = nullptr) {
  Array array;
  require(import_array(object.ptr(), array) && array.ndim == ndim);
  require(!like || std::equal(array.shape, array.shape + ndim, like->shape));
  return array;
}

Line column(const Array& array) { return {array.data, array.strides[0], array.dtype}; }
Line row(const Array& array, int64_t i) { return {array.data + i * array.strides[0], array.strides[1], array.dtype}; }

template <class T>
T at(const Array& array, int64_t i) {
  T value;
  std::memcpy(&value, array.data + i * array.strides[0], sizeof value);
  return value;
}

struct Query {
  Line scores, relevance;
  int64_t size;
};

struct Call {
  Call(const Asks& given, Rules rules, const char* isa)
      : kernels(*kernels_named(isa)), scans(HOTLOOP_TABLE_FOR(isa, retrieval_scans)), rules(rules) {
    require(rules.min_relevance > 0 && rules.ignored != 0);
    for (const auto& [measure, k] : given) {
      require(measure >= 0 && measure <= int(Measure::average_precision) && k >= 0);
      asks.push_back({Measure(measure), k});
    }
  }

  // Fills the table, which has a column for each query. No value depends on which thread took its query.
  template <class QueryAt>
  void judge(int64_t queries, int64_t candidates, int64_t longest, QueryAt query_at) {
    const Job job(kernels, scans, rules, asks, longest);
    table.resize((kFirstValues + asks.size()) * queries);
    const int threads = candidates > kSmall ? threads_for(candidates * kSecondsPerCandidate) : 1;
    const int64_t pieces = std::min<int64_t>(queries, threads == 1 ? 1 : 4 * threads);
    parallel_for(pieces, threads, [&](int64_t piece) {
      const KeepSubnormals exact;
      Judge judge(job, longest);
      for (int64_t i = queries * piece / pieces; i < queries * (piece + 1) / pieces; ++i) {
        const Query query = query_at(i);
        const Census& census = judge.rank(query.scores, query.relevance, query.size);
        if (!census.valid) return void(valid = false);
        table[kAmounts * queries + i] = census.candidates > 0;
        table[kNans * queries + i] = double(census.nans);
        for (size_t j = 0; j < asks.size(); ++j) table[(kFirstValues + j) * queries + i] = judge.value(asks[j]);
      }
    });
  }

  template <class Work>
  nb::object run(int64_t candidates, Work work) {
    {
      std::optional<WithoutGil> released;
      if (candidates > kSmall) released.emplace();
      work();
    }
    return valid ? nb::object(nb::bytes(table.data(), table.size() * sizeof(double))) : nb::none();
  }

  const Kernels& kernels;
  const Scans& scans;
  const Rules rules;
  std::vector<Ask> asks;
  std::vector<double> table;
  std::atomic<bool> valid{true};
};

// Where each query's rows start once they lie together, and after those the end.
struct Groups {
  std::vector<int64_t> starts{0};
  std::unique_ptr<uint32_t[]> queries;  // of each row; none if they already lie together

  explicit Groups(const Array& ids) {
    const int64_t rows = ids.shape[0];
    Numbering numbering;
    for (int64_t end = 0; end < rows; starts.push_back(end)) {
      const auto id = at<int64_t>(ids, end);
      if (numbering.number_of(id) + 1 < int64_t(starts.size())) break;
      while (++end < rows && at<int64_t>(ids, end) == id) continue;
    }
    if (starts.back() == rows) return;
    // In loops of their own, since a look-up would wait for the count before it.
    queries.reset(new uint32_t[rows]);
    for (int64_t i = 0; i < rows; ++i) queries[i] = uint32_t(numbering.number_of(at<int64_t>(ids, i)));
    starts.assign(numbering.size() + 1, 0);
    for (int64_t i = 0; i < rows; ++i) ++starts[queries[i] + size_t{1}];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
  }

  int64_t count() const { return starts.size() - 1; }
  int64_t size(int64_t query) const { return starts[query + 1] - starts[query]; }
};

// Copies each query's rows to its start, as pairs of a score and a relevance, and points `lines` at the copy.
template <class Real>
std::unique_ptr<char[]> bring_together(const Kernels& kernels, Line (&lines)[2], const Groups& groups) {
  constexpr int64_t kPair = 2 * sizeof(Real);
  const KeepSubnormals exact;
  const int64_t rows = groups.starts.back();
  std::vector<int64_t> next = groups.starts;
  std::unique_ptr<char[]> pairs(new char[kPair * rows]);
  double tile[2][kTileRows];
  for (int64_t first = 0; first < rows; first += kTileRows) {
    const int n = int(std::min<int64_t>(kTileRows, rows - first));
    for (int side = 0; side < 2; ++side) kernels.load_doubles(from(lines[side], first), n, tile[side]);
    char* places[kTileRows];
    for (int i = 0; i < n; ++i) {
      places[i] = &pairs[kPair * next[groups.queries[first + i]]++];
      __builtin_prefetch(places[i], 1);
    }
    for (int i = 0; i < n; ++i) {
      const Real pair[] = {Real(tile[0][i]), Real(tile[1][i])};
      std::memcpy(places[i], pair, kPair);
    }
  }
  for (int side = 0; side < 2; ++side) {
    lines[side] = {&pairs[side * sizeof(Real)], kPair, sizeof(Real) == 4 ? DType::f32 : DType::f64};
  }
  return pairs;
}

bool fits_float(const Array& array) { return array.dtype == DType::f32 || array.dtype == DType::u8; }

void judge_rows(Call& call, const Array& scores, const Array& relevance, const Array& ids, const Array& weights) {
  const Groups groups(ids);
  int64_t longest = 0;
  for (int64_t i = 0; i < groups.count(); ++i) longest = std::max(longest, groups.size(i));
  Line lines[] = {column(scores), column(relevance)};
  const auto copy = fits_float(scores) && fits_float(relevance) ? bring_together<float> : bring_together<double>;
  const auto pairs = groups.queries ? copy(call.kernels, lines, groups) : nullptr;
  call.judge(groups.count(), ids.shape[0], longest, [&](int64_t i) {
    return Query{from(lines[0], groups.starts[i]), from(lines[1], groups.starts[i]), groups.size(i)};
  });

  if (!weights.shape[0]) return;
  double* amounts = &call.table[kAmounts * groups.count()];  // the mean weight of each query's rows
  std::fill_n(amounts, groups.count(), 0);
  for (int64_t row = 0, query = 0; row < weights.shape[0]; ++row) {
    query = groups.queries ? groups.queries[row] : query + (row == groups.starts[query + 1]);
    amounts[query] += at<double>(weights, row);
  }
  for (int64_t i = 0; i < groups.count(); ++i) amounts[i] /= double(groups.size(i));
}

}  // namespace

// Both give a table of float64 with a column for each query, or None for a bad relevance. Its rows are how much the
// query counts, how many of its scores are NaN, and the value of each ask.
void bind_retrieval(nb::module_& core) {
  nb::module_ m = core.def_submodule("retrieval");
  m.def("of_matrix", [](nb::handle preds, nb::handle target, const Asks& asks, double ignored, double min_relevance,
                        const char* isa) {
    const Array scores = imported(preds, 2), relevance = imported(target, 2, &scores);
    const int64_t queries = scores.shape[0], size = scores.shape[1];
    Call call(asks, {ignored, min_relevance}, isa);
    return call.run(queries * size, [&] {
      const auto query_at = [&](int64_t i) { return Query{row(scores, i), row(relevance, i), size}; };
      call.judge(queries, queries * size, size, query_at);
    });
  });
  m.def("of_rows", [](nb::handle preds, nb::handle target, nb::handle query, nb::handle weight, const Asks& asks,
                      double min_relevance, const char* isa) {
    const Array scores = imported(preds, 1), relevance = imported(target, 1, &scores);
    const Array ids = imported(query, 1, &scores), weights = imported(weight, 1);
    require(ids.dtype == DType::i64 && weights.dtype == DType::f64);
    require(weights.shape[0] == 0 || weights.shape[0] == ids.shape[0]);
    Call call(asks, {NAN, min_relevance}, isa);
    return call.run(ids.shape[0], [&] { judge_rows(call, scores, relevance, ids, weights); });
  });
}

}  // namespace hotloop
