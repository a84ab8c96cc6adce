// What a metric asks a pass for.
#pragma once

#include <cstdint>

namespace hotloop {

// The part of Totals that holds a statistic.
enum class Store { sum, largest, moments, classes, cells, calibration, outputs, kept };

// The statistics that this back end accelerates, by their names in hotloop.states, each with its store. A loop that
// has no case for one refuses the batch, which then goes to the statistic's NumPy form.
#define HOTLOOP_STATISTICS(X)                                                                                    \
  X(hits, sum) X(reciprocal_rank, sum) X(class_counts, classes) X(confusion, cells) X(score_bins, cells)         \
  X(logit_loss, sum) X(probability_loss, sum) X(brier, sum) X(calibration, calibration) X(scores, kept)          \
  X(absolute_error, sum) X(squared_error, sum) X(relative_error, sum) X(largest_error, largest) X(cosine, sum)   \
  X(moments, moments) X(error_moments, moments) X(pairs, kept)                                                   \
  X(value, sum) X(largest_value, largest) X(largest_negation, largest)                                           \
  X(row_hits, kept) X(row_classes, kept) X(row_logit_losses, kept)

#define X(name, store) name,
enum class Statistic { HOTLOOP_STATISTICS(X) };
#undef X
#define X(name, store) #name,
constexpr const char* kStatisticNames[] = {HOTLOOP_STATISTICS(X)};
#undef X
#define X(name, store) Store::store,
constexpr Store kStores[] = {HOTLOOP_STATISTICS(X)};
#undef X

constexpr unsigned bit(Statistic statistic) { return 1u << int(statistic); }
static_assert(sizeof kStores / sizeof *kStores <= 32, "a set of statistics is one unsigned");

template <class... Statistics>
constexpr unsigned bits(Statistics... statistics) {
  return (bit(statistics) | ...);
}

constexpr unsigned kOfRanks = bits(Statistic::hits, Statistic::reciprocal_rank, Statistic::row_hits);
constexpr unsigned kOfPredictions =
    bits(Statistic::class_counts, Statistic::confusion, Statistic::calibration, Statistic::row_classes);
constexpr unsigned kLogsAndBins = bits(Statistic::logit_loss, Statistic::probability_loss, Statistic::calibration);
constexpr unsigned kOfWholeRows = bits(Statistic::brier, Statistic::score_bins, Statistic::scores, Statistic::pairs);
constexpr unsigned kOfMoments = bits(Statistic::moments, Statistic::error_moments);
// What each row adds to a statistic, in the batch's order and with the ignored rows.
constexpr unsigned kRowTerms = bits(Statistic::row_hits, Statistic::row_classes, Statistic::row_logit_losses);
constexpr unsigned kKept = bits(Statistic::scores, Statistic::pairs) | kRowTerms;

struct Ask {
  Statistic statistic;
  int32_t k, bins;
  bool from_logits, by_output;
  Store store = by_output && !(bit(statistic) & kKept) ? Store::outputs : kStores[int(statistic)];

  bool operator==(const Ask& other) const {
    return statistic == other.statistic && k == other.k && bins == other.bins && from_logits == other.from_logits &&
           by_output == other.by_output;
  }
};

}  // namespace hotloop
