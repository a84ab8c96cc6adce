#include "retrieval/judge.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <functional>

namespace hotloop::retrieval {
namespace {

constexpr int64_t kFew = 128;  // up to here, comparing each with all is quicker than sorting
constexpr int kFewGrades = 12;
constexpr int64_t kBlock = 1024;
constexpr int kSearches = 8;  // run side by side, since each step of one waits for the step before
static_assert(kSearches <= kSlack);

}  // namespace

Job::Job(const Kernels& kernels, const Scans& scans, Rules rules, std::vector<Ask> all, int64_t longest)
    : kernels(kernels), scans(scans), rules(rules), asks(std::move(all)) {
  for (const Ask& ask : asks) {
    const int64_t own = ask.k ? std::min(ask.k, longest) : longest;
    depth = std::max(depth, own);
    needs_only_first_hit &= ask.measure == Measure::hit_rate || ask.measure == Measure::reciprocal_rank;
    while (ask.measure == Measure::ndcg && int64_t(discounts.size()) < own) {
      discounts.push_back(1 / std::log2(double(discounts.size() + 2)));
    }
  }
}

Judge::Judge(const Job& job, int64_t longest)
    : job(job),
      scores(new double[longest + kSlack]),
      gains(new double[longest + kSlack]),
      maxima(new double[std::min(longest, 2 * job.depth + kSlack)]),
      indices(new int64_t[longest]) {}

const Census& Judge::rank(Line given_scores, Line relevance, int64_t size) {
  const int64_t n = read(given_scores, relevance, size);
  ties.clear();
  if (!census.valid || census.top_gain == 0) return census;
  if (job.needs_only_first_hit) return find_first_hit(n), census;
  if (!job.discounts.empty()) find_ideal_gains(n);

  // The leaders are the first `depth` candidates, all that tie with those, and a few more. They move to the front.
  const int64_t leaders = job.scans.find_at_least(scores.get(), nullptr, n, bound_of_leaders(n), indices.get());
  int64_t gainful = 0;
  for (int64_t i = 0; i < leaders; ++i) {
    scores[i] = scores[indices[i]], gains[i] = gains[indices[i]];
    indices[gainful] = i;
    gainful += gains[i] > 0;
  }
  std::fill_n(&scores[leaders], kSlack, -INFINITY);
  if (gainful <= (leaders <= 2 * kFew ? kFew : kFew / 4)) find_ties_by_counting(leaders, gainful);
  else find_ties_by_searching(leaders, gainful);
  return census;
}

// Returns how many candidates it keeps. So that a long list stays in the cache, it drops those of each block that
// have no gain and cannot lead.
int64_t Judge::read(Line given_scores, Line relevance, int64_t size) {
  census = {0, 0, 0, 0, 0, true};
  int64_t kept = 0;
  double bound = -DBL_MAX;
  for (int64_t first = 0; first < size; first += kBlock) {
    const int n = int(std::min(kBlock, size - first));
    double *new_scores = &scores[kept], *new_gains = &gains[kept];
    job.kernels.load_doubles(from(given_scores, first), n, new_scores);
    job.kernels.load_doubles(from(relevance, first), n, new_gains);
    const Census own = job.scans.clean(new_scores, new_gains, n, job.rules);
    census = {census.candidates + own.candidates, census.listed + own.listed, census.nans + own.nans,
              census.relevant + own.relevant, std::max(census.top_gain, own.top_gain), census.valid && own.valid};
    int64_t count = n;
    if (first + n < size && own.relevant < n / 8) {
      if (!(first & (first - 1))) bound = bound_of_leaders(kept + n);  // it rises ever more slowly
      if (bound > -DBL_MAX) count = job.scans.find_at_least(new_scores, new_gains, n, bound, indices.get());
      for (int64_t i = 0; count < n && i < count; ++i) {
        new_scores[i] = new_scores[indices[i]], new_gains[i] = new_gains[indices[i]];
      }
    }
    kept += count;
  }
  return kept;
}

// If k groups each have a score of at least x, then so have the first k candidates.
double Judge::bound_of_leaders(int64_t n) {
  const int64_t k = job.depth, groups = (k + k / 2 + kSlack - 1) / kSlack * kSlack;
  if (2 * groups > n) return -DBL_MAX;
  double* top = maxima.get();
  job.scans.group_maxima(scores.get(), n, groups, top);
  if (groups <= kFew) return std::max(job.scans.kth_highest(top, groups, k), -DBL_MAX);
  std::nth_element(top, top + k - 1, top + groups, std::greater<>());
  return std::max(top[k - 1], -DBL_MAX);
}

// Relevance mostly has a few grades, which are counted from the highest down. Any others are sorted.
void Judge::find_ideal_gains(int64_t n) {
  const size_t wanted = job.discounts.size();
  ideal.clear();
  double gain = census.top_gain;
  for (int grade = 0; grade < kFewGrades; ++grade) {
    const Level level = job.scans.level(gains.get(), n, gain);
    ideal.resize(std::min<size_t>(wanted, ideal.size() + level.count), gain);
    gain = level.next;
    if (gain == 0 || ideal.size() == wanted) return;
  }
  const size_t known = ideal.size();
  std::copy_if(&gains[0], &gains[n], std::back_inserter(ideal), [&](double each) { return each > 0 && each <= gain; });
  if (ideal.size() > wanted) {
    std::nth_element(ideal.begin() + known, ideal.begin() + wanted, ideal.end(), std::greater<>());
    ideal.resize(wanted);
  }
  std::sort(ideal.begin() + known, ideal.end(), std::greater<>());
}

// The tie of the highest relevant score, which takes no ranking of the others.
void Judge::find_first_hit(int64_t n) {
  const double least = job.rules.min_relevance;
  double best[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};  // so that no maximum waits for the last
  double* const own = gains.get();  // becomes the scores of the relevant candidates alone
  for (int64_t i = 0; i < n; ++i) {
    const double score = scores[i];
    own[i] = own[i] >= least ? score : -INFINITY;
  }
  std::fill_n(&scores[n], kSlack, -INFINITY), std::fill_n(own + n, kSlack, -INFINITY);
  for (int64_t i = 0; i < n; i += 4) {
    for (int j = 0; j < 4; ++j) best[j] = std::max(best[j], own[i + j]);
  }
  const double first = *std::max_element(best, best + 4);
  if (first == -INFINITY) return;
  const Place place = job.scans.place(scores.get(), n, first);
  ties.push_back({place.above, place.tied, place.tied == 1 ? 1 : job.scans.place(own, n, first).tied, 0});
}

void Judge::find_ties_by_counting(int64_t leaders, int64_t gainful) {
  Place places[kFew];
  for (int64_t i = 0; i < gainful; ++i) places[i] = job.scans.place(scores.get(), leaders, scores[indices[i]]);
  ties.assign(gainful, {});
  for (int64_t i = 0; i < gainful; ++i) {
    int64_t before = 0;
    for (int64_t j = 0; j < gainful; ++j) before += uint64_t(places[j].above - places[i].above) >> 63;
    Tie& tie = ties[before];
    const double gain = gains[indices[i]];
    tie = {places[i].above, places[i].tied, tie.relevant + (gain >= job.rules.min_relevance), tie.gain + gain};
  }
  ties.erase(std::remove_if(ties.begin(), ties.end(), [](const Tie& tie) { return !tie.size; }), ties.end());
}

// Only the candidates with a gain are sorted. The others, which are usually most, are looked up among those.
void Judge::find_ties_by_searching(int64_t leaders, int64_t gainful) {
  sorted.resize(gainful);
  for (int64_t i = 0; i < gainful; ++i) sorted[i] = {scores[indices[i]], gains[indices[i]]};
  std::sort(sorted.begin(), sorted.end(), [](const auto& a, const auto& b) { return a.first > b.first; });
  tie_scores.clear();
  for (const auto& [score, gain] : sorted) {
    if (ties.empty() || score != tie_scores.back()) tie_scores.push_back(score), ties.push_back({});
    Tie& tie = ties.back();
    ++tie.size, tie.relevant += gain >= job.rules.min_relevance, tie.gain += gain;
  }
  tie_scores.push_back(-INFINITY), ties.push_back({});  // for the scores below all

  int64_t others = 0;
  for (int64_t i = 0; i < leaders; ++i) scores[others] = scores[i], others += gains[i] == 0;
  for (int64_t first = 0; first < others; first += kSearches) {
    int64_t higher[kSearches] = {};  // how many ties lie above each score
    for (int64_t left = tie_scores.size(); left > 1; left -= left / 2) {
      for (int j = 0; j < kSearches; ++j) {
        higher[j] += -int64_t(tie_scores[higher[j] + left / 2 - 1] > scores[first + j]) & left / 2;
      }
    }
    for (int j = 0; j < std::min<int64_t>(kSearches, others - first); ++j) {
      const bool tied = tie_scores[higher[j]] == scores[first + j];
      ties[higher[j]].size += tied, ties[higher[j]].above += !tied;
    }
  }
  ties.pop_back();
  // So far, `above` counts only the scores between a tie and the one before it.
  for (size_t i = 1; i < ties.size(); ++i) ties[i].above += ties[i - 1].above + ties[i - 1].size;
}

double Judge::value(const Ask& ask) const {
  if (ties.empty() || (ask.measure != Measure::ndcg && !census.relevant)) return 0;
  const int64_t k = ask.k ? ask.k : census.listed;
  switch (ask.measure) {
    case Measure::ndcg: return std::min(ndcg(ask.k ? k : census.candidates), 1.0);
    case Measure::precision: return hits(k) / double(k);
    case Measure::recall: return hits(k) / double(census.relevant);
    case Measure::hit_rate: return first_hit(k, false);
    case Measure::reciprocal_rank: return first_hit(k, true);
    default: return std::min(sum_of_precisions(k) / double(census.relevant), 1.0);
  }
}

double Judge::ndcg(int64_t k) const {
  double gained = 0, best = 0;
  for (const Tie& tie : ties) {
    const double mean = tie.gain / double(tie.size);
    for (int64_t i = tie.above; i < std::min(k, tie.above + tie.size); ++i) gained += mean * job.discounts[i];
  }
  for (int64_t i = 0; i < std::min<int64_t>(k, ideal.size()); ++i) best += ideal[i] * job.discounts[i];
  return gained / best;
}

double Judge::hits(int64_t k) const {
  double sum = 0;
  for (const Tie& tie : ties) {
    sum += double(tie.relevant) * double(std::clamp<int64_t>(k - tie.above, 0, tie.size)) / double(tie.size);
  }
  return sum;
}

// The chance of a hit, or the mean of one over its rank.
double Judge::first_hit(int64_t k, bool by_rank) const {
  const auto tie = std::find_if(ties.begin(), ties.end(), [](const Tie& each) { return each.relevant; });
  if (tie == ties.end()) return 0;
  const int64_t misses = tie->size - tie->relevant;
  if (!by_rank && tie->above + misses < k) return 1;
  double sum = 0, none_yet = 1;
  for (int64_t i = 0; i <= misses && tie->above + i < k && none_yet > 1e-100; ++i) {
    const double here = none_yet * double(tie->relevant) / double(tie->size - i);
    sum += by_rank ? here / double(tie->above + i + 1) : here;
    none_yet *= double(misses - i) / double(tie->size - i);
  }
  return std::min(sum, 1.0);
}

double Judge::sum_of_precisions(int64_t k) const {
  double sum = 0, earlier = 0;
  for (const Tie& tie : ties) {
    // Given that one place of a tie holds a hit, each other place does with the chance `also`.
    const double chance = double(tie.relevant) / double(tie.size);
    const double also = double(tie.relevant - 1) / double(std::max<int64_t>(tie.size - 1, 1));
    for (int64_t i = 0; i < std::min(tie.size, k - tie.above); ++i) {
      sum += chance * (earlier + 1 + double(i) * also) / double(tie.above + i + 1);
    }
    earlier += double(tie.relevant);
  }
  return sum;
}

}  // namespace hotloop::retrieval
