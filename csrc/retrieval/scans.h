// The loops over one query's candidates, as a table that is compiled once for each instruction set.
//
// They have next to no branches on the values, whose order no CPU can foresee. Each reads whole vectors, so a list is
// followed by kSlack values that cannot count: -inf for scores, and 0 for gains.
#pragma once

#include "kernels/kernels.h"

namespace hotloop::retrieval {

struct Rules {
  double ignored;        // the relevance that marks padding, which is not 0; or NaN
  double min_relevance;  // above 0
};

struct Census {
  int64_t candidates;  // all but padding
  int64_t listed;      // the candidates whose score is not -inf
  int64_t nans, relevant;
  double top_gain;
  bool valid;
};

struct Place {
  int64_t above, tied;  // how many scores are higher, and how many equal, its own among them
};

struct Level {
  int64_t count;
  double next;  // the highest gain below, or 0
};

struct Scans {
  // Gives padding and NaN a score of -inf, and padding a gain of 0. Writes the slack of both lists.
  Census (*clean)(double* scores, double* gains, int64_t n, Rules);
  // The maximum of every `groups`-th score, from each start. `groups` is a multiple of kSlack, and at most n.
  void (*group_maxima)(const double* scores, int64_t n, int64_t groups, double* out);
  // In a time of n². n is a multiple of kSlack.
  double (*kth_highest)(const double* values, int64_t n, int64_t k);
  // The scores of at least `least`; and given `gains`, also all that have one.
  int64_t (*find_at_least)(const double* scores, const double* gains, int64_t n, double least, int64_t* indices);
  Place (*place)(const double* scores, int64_t n, double score);
  Level (*level)(const double* gains, int64_t n, double gain);
};

}  // namespace hotloop::retrieval
