// The measures of one query's ranking. Each is the exact mean over all orders of tied scores.
#pragma once

#include <memory>
#include <vector>

#include "retrieval/scans.h"

namespace hotloop::retrieval {

enum class Measure { ndcg, precision, recall, hit_rate, reciprocal_rank, average_precision };  // as in measures.py

struct Ask {
  Measure measure;
  int64_t k;  // 0 for the whole list
};

inline Line from(Line line, int64_t first) { return {line.data + first * line.stride, line.stride, line.dtype}; }

// What all the queries of a call share.
struct Job {
  Job(const Kernels& kernels, const Scans& scans, Rules rules, std::vector<Ask> asks, int64_t longest);

  const Kernels& kernels;
  const Scans& scans;
  const Rules rules;
  const std::vector<Ask> asks;
  int64_t depth = 1;              // no ask looks further down a list
  std::vector<double> discounts;  // as far as any NDCG looks
  bool needs_only_first_hit = true;
};

// Holds the buffers for one thread.
class Judge {
 public:
  Judge(const Job& job, int64_t longest);

  // Ranks a query as deep as the job needs. Unless the census is valid, there are no values.
  const Census& rank(Line scores, Line relevance, int64_t size);
  double value(const Ask&) const;

 private:
  // Candidates with one score, of which some have a gain.
  struct Tie {
    int64_t above, size, relevant;
    double gain;
  };

  int64_t read(Line scores, Line relevance, int64_t size);
  double bound_of_leaders(int64_t n);
  void find_ideal_gains(int64_t n);
  void find_first_hit(int64_t n);
  void find_ties_by_counting(int64_t leaders, int64_t gainful);
  void find_ties_by_searching(int64_t leaders, int64_t gainful);

  double ndcg(int64_t k) const;
  double hits(int64_t k) const;
  double first_hit(int64_t k, bool by_rank) const;
  double sum_of_precisions(int64_t k) const;

  const Job& job;
  const std::unique_ptr<double[]> scores, gains, maxima;
  const std::unique_ptr<int64_t[]> indices;
  std::vector<std::pair<double, double>> sorted;
  std::vector<double> ideal;  // the highest gains, falling
  std::vector<Tie> ties;      // from the top
  std::vector<double> tie_scores;
  Census census{};
};

}  // namespace hotloop::retrieval
