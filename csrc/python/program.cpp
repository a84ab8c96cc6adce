#include "python/program.h"

#include "python/without_gil.h"

namespace hotloop {
namespace {

constexpr size_t kMostPlans = 32;

std::vector<std::vector<Totals>> empty_staging(const std::vector<Step>& steps) {
  std::vector<std::vector<Totals>> staging;
  for (const Step& step : steps) staging.push_back(step.pass.empty);
  return staging;
}

Signature signature_of(const Batch& batch) {
  Signature signature;
  for (int role = 0; role < kRoles; ++role) {
    uint64_t unit_axes = 0;
    for (int d = 0; d < batch[role].ndim; ++d) unit_axes |= uint64_t{batch[role].shape[d] == 1} << d;
    signature[role] = {batch[role].ndim, batch[role].dtype, unit_axes};
  }
  return signature;
}

// Whether the first row's first scores are all equal, as those of a model that has collapsed.
bool starts_tied(const Pass& pass, const Rows& rows) {
  if (rows.columns < 2 || !(pass.asked & (kOfRanks | kOfPredictions))) return false;
  const Line row{(*rows.batch)[kPreds].data, rows.column_stride[kPreds], rows.dtype(kPreds)};
  if (row.data[0] != row.data[row.stride]) return false;  // one byte settles nearly every batch
  constexpr int kMost = 16;
  const int count = int(std::min<int64_t>(rows.columns, kMost));
  alignas(64) double scores[kMost + kSlack];
  pass.kernels->load_doubles(row, count, scores);
  return std::count(scores, scores + count, scores[0]) == count;
}

}  // namespace

void Program::plan(const Batch& batch, std::vector<Step> steps) {
  Rows rows;
  const auto is_tied = [&](const Step& s) { return rows.bind(batch, s.pass.layout) && starts_tied(s.pass, rows); };
  if (std::any_of(steps.begin(), steps.end(), is_tied)) {
    ties_to_let_by = ties_between_looks = std::min<int64_t>(4 * ties_between_looks, 1 << 16);
  }
  Staging staging = empty_staging(steps);
  if (plans.size() == kMostPlans) plans.pop_back();
  plans.insert(plans.begin(), std::make_shared<Plan>(Plan{signature_of(batch), std::move(steps), std::move(staging)}));
}

Outcome Program::run(const Batch& batch, bool adds, PyObject* reports) {
  const Signature signature = signature_of(batch);
  Rows rows;
  for (const std::shared_ptr<Plan>& plan : plans) {
    if (plan->signature != signature) continue;
    bool fits = true, small = true, tied = false;
    // Backward, so that `rows` is left bound for the first step.
    for (auto step = plan->steps.rbegin(); fits && step != plan->steps.rend(); ++step) {
      fits = rows.bind(batch, step->pass.layout);
      small = small && fits && is_small(step->pass, rows);
      tied = tied || (fits && starts_tied(step->pass, rows));
    }
    if (!fits) continue;
    if (tied && ties_to_let_by-- <= 0) return Outcome::unplanned;
    if (!small) return run_large(plan, batch, adds, reports);
    for (size_t s = 0; s < plan->steps.size(); ++s) {
      if (s > 0) rows.bind(batch, plan->steps[s].pass.layout);
      for (Totals& totals : plan->staging[s]) totals.clear();
      if (!hotloop::run(plan->steps[s].pass, rows, plan->staging[s].data())) return Outcome::refused;
    }
    return finish(*plan, plan->staging, adds, reports);
  }
  return Outcome::unplanned;
}

// Holds its own reference to the plan, which another thread may drop while the GIL is released.
Outcome Program::run_large(std::shared_ptr<Plan> plan, const Batch& batch, bool adds, PyObject* reports) {
  Staging staging = empty_staging(plan->steps);
  bool valid = true;
  {
    const WithoutGil released;
    for (size_t s = 0; valid && s < plan->steps.size(); ++s) {
      Rows rows;
      rows.bind(batch, plan->steps[s].pass.layout);
      valid = hotloop::run(plan->steps[s].pass, rows, staging[s].data());
    }
  }
  return valid ? finish(*plan, staging, adds, reports) : Outcome::refused;
}

Outcome Program::finish(const Plan& plan, const Staging& staging, bool adds, PyObject* reports) {
  using Member = Step::Member;
  const auto each_member = [&](auto fn) {
    for (size_t s = 0; s < plan.steps.size(); ++s) {
      for (const Member& member : plan.steps[s].members) fn(*tallies[member.tally], member, staging[s][member.slot]);
    }
  };
  if (reports) {
    const WithoutCollection paused;
    each_member([&](Tally&, const Member& member, const Totals& totals) {
      PyList_SetItem(reports, member.tally, report(totals, member.width).release().ptr());
    });
  }
  if (!adds) return Outcome::done;
  bool widths_agree = true;
  each_member([&](Tally& tally, const Member& member, const Totals&) {
    widths_agree &= tally.width == 0 || tally.width == member.width;
  });
  if (!widths_agree) return Outcome::refused;
  Tally::Batches copies;
  each_member([&](Tally& tally, const Member&, const Totals& totals) { tally.make_room(totals, copies); });
  each_member([&](Tally& tally, const Member& member, const Totals& totals) {
    tally.add(totals, copies), tally.width = member.width;
  });
  return Outcome::done;
}

}  // namespace hotloop
