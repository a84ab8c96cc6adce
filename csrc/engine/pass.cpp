// Cuts a batch into chunks, spreads them over threads, and adds their totals in order.
#include "engine/pass.h"

#include <atomic>

#include "engine/subnormals.h"
#include "engine/threads.h"

namespace hotloop {
namespace {

// Work is counted in units of about this many seconds.
constexpr double kWorkUnit = 5e-11;
constexpr double kParallelWork = 1 << 18;
constexpr double kLeastChunk = 1 << 16, kMostChunk = 1 << 21;
constexpr int64_t kSpan = 1 << 14, kFewRows = 32;
constexpr int64_t kOutputsAtOnce = 1 << 14, kSmallTable = 1 << 10, kTableRows = 1 << 15, kHugeTable = 1 << 18;

double work_per_row(const Pass& pass, const Rows& rows) {
  const double columns = double(std::max<int64_t>(rows.columns, 1));
  const double loss = pass.asked & kLogsAndBins ? 40 : 0;
  const double row = 16 + loss + (rows.weighted() ? 16 : 0) + (pass.asked & kOfWholeRows ? 24 * columns : 0);
  switch (pass.kind) {
    case BatchKind::pairs: return columns * (pass.asked & kOfMoments ? 6 : 4);
    case BatchKind::vectors: return row + columns * 6;
    case BatchKind::multilabel:
    case BatchKind::soft_targets: return row + columns * 16;
    default: return row + (pass.scans_rows() ? columns * (pass.wants.logsumexp ? 5 : 1.5) : 0);
  }
}

// The most cells that a histogram of this pass can have.
int64_t most_cells(const Pass& pass, const Rows& rows) {
  int64_t most = 0;
  for (const Totals& totals : pass.empty) {
    most = std::max(most, 2 * totals.bins * std::max<int64_t>(rows.columns, 1));
    if (totals.statistic != Statistic::confusion || pass.kind == BatchKind::multilabel) continue;
    most = std::max(most, int64_t{pass.classes} * pass.classes);
  }
  return most;
}

KeptRow kept_row(const Pass& pass, const Rows& rows, Statistic statistic) {
  if (bit(statistic) & kRowTerms) {
    return {statistic == Statistic::row_logit_losses, statistic == Statistic::row_classes ? 2u : 1u, 0};
  }
  const size_t columns = std::max<int64_t>(rows.columns, 1), weights = rows.weighted();
  if (pass.kind == BatchKind::vectors) return {2 * columns, 0, weights};
  return {columns, pass.kind == BatchKind::multilabel ? columns : 1, weights};
}

bool add_chunk(const Pass& pass, const Rows& rows, const Chunk& chunk, Totals* totals) {
  const KeepSubnormals keep;
  if (pass.kind == BatchKind::pairs) return add_pairs(pass, rows, chunk, totals);
  if (pass.kind == BatchKind::vectors) return add_vectors(pass, rows, chunk, totals);
  if (pass.kind == BatchKind::multilabel) return add_multilabel(pass, rows, chunk, totals);
  return add_rows(pass, rows, chunk, totals);
}

// Too few rows to go round, so the threads share each row.
bool run_split_rows(const Pass& pass, const Rows& rows, int threads, Totals* totals) {
  const int per_row = int(std::min<int64_t>(rows.columns / kSpan, 256));
  const int64_t length = rows.columns / per_row / 64 * 64;
  std::vector<Span> spans(rows.count * per_row);
  parallel_for(spans.size(), threads, [&](int64_t i) {
    const KeepSubnormals keep;
    const int64_t row = i / per_row, part = i % per_row;
    rows.each_tile(row, row + 1, 1, [&](const Tile& tile) {
      int32_t label[1 + kSlack];
      if (pass.kernels->load_labels(tile.column(kTarget), 1, pass.labels, label) && label[0] != kIgnored) {
        const int64_t end = part + 1 == per_row ? rows.columns : (part + 1) * length;
        spans[i] = pass.kernels->scan_span(tile.row(kPreds, 0), int(part * length), int(end), label[0], pass.wants);
      }
      return true;
    });
  });
  return add_chunk(pass, rows, {0, rows.count, 0, rows.columns, spans.data(), per_row}, totals);
}

struct Cutting {
  int64_t chunk_rows, chunk_columns, column_parts, chunks;
  int chunks_per_thread;  // between two merges; bounds the memory of chunks that hold tables

  Cutting(const Pass& pass, const Rows& rows) {
    const bool by_output = pass.kind == BatchKind::pairs && rows.columns > 0;
    const int64_t table = rows.columns ? rows.columns : pass.classes ? pass.classes : INT32_MAX;
    const bool large_tables = (by_output || pass.asks(Statistic::class_counts)) && table > kSmallTable;
    const int64_t at_once = rows.count <= 2 * kFewRows ? kOutputsAtOnce / 4 : kOutputsAtOnce;
    column_parts = by_output ? (rows.columns + at_once - 1) / at_once : 1;
    chunk_columns = (rows.columns + column_parts - 1) / column_parts;
    const double per_row = work_per_row(pass, rows);
    const double work = std::clamp(per_row * double(rows.count) / 32, kLeastChunk, kMostChunk);
    chunk_rows = int64_t(work * double(column_parts) / per_row) + 1;
    if (by_output || pass.kind == BatchKind::multilabel) {
      // Enough rows to pay for the chunk's table.
      chunk_rows = std::max(chunk_rows, std::clamp<int64_t>(rows.count / (column_parts > 1 ? 1 : 2), 1, 128));
    } else if (std::llabs(rows.axes[0].stride[kPreds]) < std::llabs(rows.column_stride[kPreds])) {
      chunk_rows = std::max<int64_t>(chunk_rows, std::clamp<int64_t>(rows.count / 2, 16, kTileRows));
    }
    if (large_tables && !by_output) chunk_rows = std::min(chunk_rows, kTableRows);
    const int64_t cells = most_cells(pass, rows);
    if (pass.asks(Statistic::score_bins)) {
      // Merging a chunk's histogram is serial, so it must take far less time than filling it.
      const int64_t to_pay = 16 * std::min(cells, kHugeTable) / std::max<int64_t>(rows.columns, 1);
      chunk_rows = std::max(chunk_rows, std::min(to_pay, rows.count / 4));
    }
    if (chunk_rows > kTileRows) chunk_rows -= chunk_rows % kTileRows;
    chunks = (rows.count + chunk_rows - 1) / chunk_rows * column_parts;
    chunks_per_thread = cells > kHugeTable ? 2 : large_tables || cells > kSmallTable ? 8 : 64;
  }

  Chunk chunk(const Rows& rows, int64_t i) const {
    const int64_t begin = i / column_parts * chunk_rows, first = i % column_parts * chunk_columns;
    return {begin, std::min(begin + chunk_rows, rows.count), first, std::min(first + chunk_columns, rows.columns)};
  }
};

}  // namespace

size_t Pass::ask(const Ask& wanted) {
  const size_t place = std::find(empty.begin(), empty.end(), wanted) - empty.begin();
  if (place == empty.size()) empty.emplace_back(wanted);
  asked |= bit(wanted.statistic);
  if (!wanted.by_output) asked_pooled |= bit(wanted.statistic);

  // Top-1 follows from the rank or from the argmax, which is the cheaper one unless the rank is found anyway.
  wants.rank = std::any_of(empty.begin(), empty.end(), [](const Totals& totals) { return totals.k > 1; });
  wants.best = asked & kOfPredictions || (asked & kOfRanks && !wants.rank);
  wants.logsumexp |= wanted.statistic == Statistic::logit_loss || wanted.statistic == Statistic::row_logit_losses ||
                     (wanted.statistic == Statistic::calibration && wanted.from_logits);
  return place;
}

bool is_small(const Pass& pass, const Rows& rows) {
  return work_per_row(pass, rows) * double(rows.count) < kParallelWork;
}

bool run(const Pass& pass, const Rows& rows, Totals* totals) {
  const size_t slots = pass.empty.size();
  for (size_t slot = 0; pass.asked & kKept && slot < slots; ++slot) {
    if (totals[slot].store != Store::kept) continue;
    totals[slot].kept.reserve(kept_row(pass, rows, totals[slot].statistic), rows.count);
  }
  if (is_small(pass, rows)) return add_chunk(pass, rows, {0, rows.count, 0, rows.columns}, totals);
  const int threads = threads_for(work_per_row(pass, rows) * double(rows.count) * kWorkUnit);
  const bool few_wide_rows = rows.count < kFewRows && rows.columns >= 2 * kSpan;
  if (pass.kind == BatchKind::class_scores && pass.scans_rows() && few_wide_rows) {
    return run_split_rows(pass, rows, threads, totals);
  }

  const Cutting cutting(pass, rows);
  const int64_t wave = std::min<int64_t>(cutting.chunks, threads == 1 ? 1 : threads * cutting.chunks_per_thread);
  std::vector<Totals> parts;
  parts.reserve(wave * slots);
  for (int64_t i = 0; i < wave; ++i) parts.insert(parts.end(), pass.empty.begin(), pass.empty.end());
  std::atomic<bool> valid{true};
  for (int64_t done = 0; done < cutting.chunks; done += wave) {
    const int64_t count = std::min(wave, cutting.chunks - done);
    parallel_for(count, threads, [&](int64_t i) {
      const Chunk chunk = cutting.chunk(rows, done + i);
      for (size_t slot = 0; pass.asked & kKept && slot < slots; ++slot) {
        if (totals[slot].store != Store::kept) continue;
        const KeptRow row = kept_row(pass, rows, totals[slot].statistic);
        parts[i * slots + slot].kept = totals[slot].kept.lend(row, chunk.begin, chunk.end - chunk.begin);
      }
      if (valid && !add_chunk(pass, rows, chunk, &parts[i * slots])) valid = false;
    });
    if (!valid) return false;
    for (size_t i = 0; i < count * slots; ++i) {
      totals[i % slots].add(parts[i]);
      parts[i].clear();
    }
  }
  return true;
}

}  // namespace hotloop
