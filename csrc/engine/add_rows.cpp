// Classification with one label for each row. A tile's rows get their ranks and losses, which are then totalled.
#include "engine/score_tile.h"

namespace hotloop {
namespace {

// count_classes takes about as long for a class as ClassCounts does for this many rows.
constexpr int kRowsPerCountedClass = 6;
static_assert(kTileRows / kRowsPerCountedClass <= kMostCountedClasses);

class RowTile {
 public:
  RowTile(const Pass& pass, const Tile& tile) : pass(pass), kernels(*pass.kernels), tile(tile), n(tile.n) {}

  bool add_to(const Chunk& chunk, Totals* totals) {
    if (!load_targets() || !predict(chunk)) return false;
    for (Totals* into = totals; into != totals + pass.empty.size(); ++into) {
      if (!add(chunk, *into)) return false;
    }
    return true;
  }

 private:
  const Pass& pass;
  const Kernels& kernels;
  const Tile& tile;
  const int n;
  const double* weight = nullptr;
  double total_weight = 0;
  RowScan scan;
  alignas(64) int32_t label[kTileRows + kSlack];
  alignas(64) double weights[kTileRows + kSlack], loss[kTileRows + kSlack];

  bool add(const Chunk& chunk, Totals& into) {
    switch (into.statistic) {
      case Statistic::hits: return add_hits(into), true;
      case Statistic::class_counts: return add_class_counts(into), true;
      case Statistic::confusion: return add_confusion(chunk, into), true;
      case Statistic::reciprocal_rank: return add_reciprocal_ranks(into), true;
      case Statistic::logit_loss:
      case Statistic::probability_loss: return add_loss(into);
      case Statistic::brier:
      case Statistic::calibration:
      case Statistic::score_bins:
      case Statistic::scores: return add_scores(pass, chunk, {tile, label, weight, scan}, into);
      case Statistic::row_hits:
      case Statistic::row_classes:
      case Statistic::row_logit_losses: return list_terms(into), true;
      default: return false;
    }
  }

  void list_terms(Totals& into) {
    int32_t* const terms = into.kept.labels.extend(into.statistic == Statistic::row_classes ? 2 * n : n);
    const int32_t k = into.k, count = n;
    if (into.statistic == Statistic::row_hits) {
      for (int r = 0; r < count; ++r) terms[r] = label[r] == kIgnored ? kIgnored : scan.rank[r] < k;
    } else if (into.statistic == Statistic::row_classes) {
      name_predictions();
      for (int r = 0; r < count; ++r) terms[2 * r] = label[r], terms[2 * r + 1] = scan.best[r];
    } else {
      if (pass.kind == BatchKind::binary_scores) kernels.load_doubles(tile.column(kPreds), n, loss);
      find_logit_losses();
      std::copy_n(label, n, terms), std::copy_n(loss, n, into.kept.values.extend(n));
    }
    into.kept.end_rows(n, nullptr);
  }

  bool load_targets() {
    const bool valid = pass.kind == BatchKind::soft_targets
                           ? label_soft_targets()
                           : kernels.load_labels(tile.column(kTarget), n, pass.labels, label);
    if (!valid || !tile.rows.weighted()) return valid;
    if (!kernels.load_weights(tile.column(kWeight), n, weights, &total_weight)) return false;
    weight = weights;
    total_weight = kernels.sum_losses(label, weights, nullptr, n);  // without the ignored rows
    return true;
  }

  bool predict(const Chunk& chunk) {
    if (pass.kind == BatchKind::labels) return kernels.match(tile.column(kPreds), n, pass.labels.limit, label, scan);
    if (pass.kind == BatchKind::binary_scores) {
      return kernels.decide(tile.column(kPreds), n, pass.decision, label, scan.rank);
    }
    if (!pass.scans_rows()) return true;
    if (!chunk.spans) kernels.scan_rows(tile.block(kPreds), label, pass.wants, scan);
    for (int r = 0; chunk.spans && r < n; ++r) {
      if (label[r] == kIgnored) continue;
      const Span* spans = chunk.spans + (tile.first + r) * chunk.spans_per_row;
      kernels.join_spans(spans, chunk.spans_per_row, tile.row(kPreds, r), label[r], pass.wants, scan, r);
    }
    return true;
  }

  RankCounts add_rows_seen(Totals& into) const {
    const RankCounts counts = kernels.count_ranks(label, scan.rank, n, into.k);
    if (weight) into.weight += total_weight;
    else into.rows += counts.rows;
    into.nan_rows += counts.nans;
    for (int r = 0; weight && counts.nans && r < n; ++r) {
      into.nan_rows -= label[r] != kIgnored && scan.rank[r] == kNanRank && weight[r] == 0;
    }
    return counts;
  }

  void add_hits(Totals& into) {
    const RankCounts counts = add_rows_seen(into);
    if (!weight) {
      into.hits += counts.hits;
      return;
    }
    for (int r = 0; r < n; ++r) loss[r] = label[r] != kIgnored && scan.rank[r] < into.k;
    into.sum += kernels.sum_losses(label, loss, weight, n);
  }

  void add_class_counts(Totals& into) {
    const RankCounts c = add_rows_seen(into);
    if (pass.classes == 2 && !weight) {
      const int64_t negatives = c.rows - c.positives, negative_hits = c.hits - c.positive_hits;
      const int64_t said_yes = c.positive_hits + negatives - negative_hits;
      into.classes.make_table(2, false);
      ClassCounts::add_cell(into.classes.counts[0], {negative_hits, c.rows - said_yes, negatives});
      ClassCounts::add_cell(into.classes.counts[1], {c.positive_hits, said_yes, c.positives});
      return;
    }
    const int32_t size = name_predictions();
    if (weight || size * kRowsPerCountedClass > n) return into.classes.add_rows(label, scan.best, weight, n, size);
    into.classes.make_table(size, false);
    kernels.count_classes(label, scan.best, n, size, into.classes.counts.data());
  }

  // Fills in scan.best where only ranks are known, and returns a number above every label and prediction.
  int32_t name_predictions() {
    int32_t size = pass.classes;
    if (pass.classes == 2) {
      for (int r = 0; r < n; ++r) scan.best[r] = label[r] == kIgnored ? 0 : label[r] ^ (scan.rank[r] != 0);
    } else if (pass.classes == 0) {
      for (int r = 0; r < n; ++r) {
        size = std::max(size, label[r] == kIgnored ? 0 : std::max(label[r], scan.best[r]) + 1);
      }
    }
    return size;
  }

  // The cells of the first m classes come first, so that a new class only appends. See docs/states.md.
  void add_confusion(const Chunk& chunk, Totals& into) {
    add_rows_seen(into);
    const size_t size = name_predictions();
    int32_t cell[kTileRows];
    for (int r = 0; r < n; ++r) {
      const int32_t truth = label[r], said = truth == kIgnored ? kNoClass : scan.best[r];
      cell[r] = said == kNoClass ? kNoCell : truth >= said ? truth * truth + said : said * (said + 1) + 1 + truth;
    }
    into.cells.expect(chunk.end - tile.first, size * size, weight);
    into.cells.add(cell, n, weight, 1);
  }

  void add_reciprocal_ranks(Totals& into) {
    add_rows_seen(into);
    for (int r = 0; r < n; ++r) loss[r] = label[r] != kIgnored && scan.rank[r] < into.k ? 1 / (scan.rank[r] + 1.0) : 0;
    into.sum += kernels.sum_losses(label, loss, weight, n);
  }

  bool add_loss(Totals& into) {
    if (weight) into.weight += total_weight;
    else into.rows += pass.labels.has_ignore ? kernels.count_ranks(label, label, n, 0).rows : n;
    if (pass.kind == BatchKind::binary_scores) kernels.load_doubles(tile.column(kPreds), n, loss);
    if (into.statistic == Statistic::probability_loss) return add_probability_loss(into.sum);
    add_logit_loss(into.sum);
    return true;
  }

  void add_logit_loss(Sum& sum) {
    if (pass.kind == BatchKind::class_scores && !weight) {
      sum += kernels.sum_logit_losses(label, scan, n);
      return;
    }
    find_logit_losses();
    sum += kernels.sum_losses(label, loss, weight, n);
  }

  // For binary scores, `loss` holds the scores.
  void find_logit_losses() {
    if (pass.kind == BatchKind::binary_scores) kernels.binary_logit_losses(label, n, loss);
    else kernels.logit_losses(scan, n, loss);
    if (pass.kind == BatchKind::soft_targets) soft_losses(true);
  }

  bool add_probability_loss(Sum& sum) {
    if (pass.kind == BatchKind::soft_targets) {
      if (!soft_losses(false)) return false;
    } else {
      const bool binary = pass.kind == BatchKind::binary_scores;
      if (!binary) kernels.gather(tile.block(kPreds), label, loss);
      if (!kernels.clip_probabilities(label, n, pass.slack, binary, loss)) return false;
      if (pass.floor || pass.offset) {
        for (int r = 0; r < n; ++r) loss[r] = std::max(loss[r], pass.floor) + pass.offset;
      }
      if (!weight && tile.rows.dtype(kPreds) != DType::f64) {
        sum += -kernels.sum_of_logs(label, loss, n);
        return true;
      }
      kernels.negative_logs(n, loss);
    }
    sum += kernels.sum_losses(label, loss, weight, n);
    return true;
  }

  // Sums a row of soft targets. `values(from, count, targets, out)` supplies what they are multiplied with.
  template <class Values>
  SoftSums sum_soft_row(int r, Values values) const {
    SoftSums row{0, 0, 0, 0, true};
    alignas(64) double targets[kTileRows + kSlack], buffer[kTileRows + kSlack];
    for (int64_t from = 0; from < tile.rows.columns && row.valid; from += kTileRows) {
      const int count = int(std::min<int64_t>(kTileRows, tile.rows.columns - from));
      kernels.load_doubles(tile.row(kTarget, r, from), count, targets);
      std::fill_n(targets + count, kSlack, 0.0);
      const SoftSums part = kernels.soft_sums(targets, values(from, count, targets, buffer), count);
      if (part.top > row.top) row.top = part.top, row.best = int32_t(from + part.best);
      row.mass += part.mass, row.weighted += part.weighted, row.valid = part.valid;
    }
    return row;
  }

  bool label_soft_targets() {
    for (int r = 0; r < n; ++r) {
      const SoftSums row = sum_soft_row(r, [](int64_t, int, const double*, double*) { return nullptr; });
      if (!row.valid || !(std::fabs(row.mass - 1) <= pass.mass_slack)) return false;
      label[r] = pass.labels.has_ignore && row.best == pass.labels.ignore ? kIgnored : row.best;
    }
    std::fill_n(label + n, kSlack, kIgnored);
    return true;
  }

  // From logits, `loss` already holds the loss of each row's likeliest class.
  bool soft_losses(bool from_logits) {
    bool valid = true;
    for (int r = 0; r < n; ++r) {
      if (label[r] == kIgnored || (from_logits && !std::isfinite(loss[r]))) continue;
      double own = 0;
      if (from_logits) kernels.load_doubles(tile.row(kPreds, r, label[r]), 1, &own);
      const SoftSums row = sum_soft_row(r, [&](int64_t from, int count, const double* targets, double* out) {
        kernels.load_doubles(tile.row(kPreds, r, from), count, out);
        if (from_logits) {
          for (int c = 0; c < count; ++c) out[c] = loss[r] + (own - out[c]);
        } else {
          int32_t used[kTileRows + kSlack];
          for (int c = 0; c < count + kSlack; ++c) used[c] = targets[c] > 0 ? 0 : kIgnored;
          valid &= kernels.clip_probabilities(used, count, pass.slack, false, out);
          kernels.negative_logs(count, out);
        }
        return out;
      });
      loss[r] = row.weighted;
    }
    return valid;
  }
};

}  // namespace

bool add_rows(const Pass& pass, const Rows& rows, const Chunk& chunk, Totals* totals) {
  return rows.each_tile(chunk.begin, chunk.end, kTileRows,
                        [&](const Tile& tile) { return RowTile(pass, tile).add_to(chunk, totals); });
}

}  // namespace hotloop
