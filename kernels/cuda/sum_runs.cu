// Sums each run of sorted slots exactly into its place, for rows of any width.
//
// A block takes a span of slots and a strip of the row, as in fold_rows. Order does not matter, so
// where rows are narrow and runs long, several lanes share one number's terms.
#include "run_terms.cuh"

struct SumRunsArgs {
  SortedScatter scatter;
  u64 row_items;
  Divisor strip_count;
  Divisor strip_items;
  u64 team_shift;  // log2 of the lanes that share a number
  i64 divides;     // by the count, for a mean
};

template <class Fold>
__global__ void __launch_bounds__(kThreads, 2) sum_runs(const __grid_constant__ SumRunsArgs args) {
  const SortedScatter& scatter = args.scatter;
  const u32 strip = args.strip_count.remainder(blockIdx.x);
  const SpanRuns runs = find_runs(scatter, args.strip_count.quotient(blockIdx.x), strip == 0);
  const Lanes team = {1u << args.team_shift};
  const u32 task_count = runs.count * u32(args.strip_items.value);
#pragma unroll 1
  for (u32 first = warp_id() * kWarpSize >> args.team_shift; first < task_count;
       first += kThreads >> args.team_shift) {
    // A team with no task keeps in step, with a run of no slots.
    const u32 task = first + (lane_id() >> args.team_shift);
    const u64 item = strip * args.strip_items.value + args.strip_items.remainder(task);
    const bool has_task = task < task_count && item < args.row_items;
    const u32 number = has_task ? args.strip_items.quotient(task) : 0;
    const Range run = {runs.bounds[number], runs.bounds[number + has_task]};
    const auto [out_column, update_column] = scatter.row.at(has_task ? item : 0).of;
    const RunColumn<TermsOf<Fold>> terms = {scatter, update_column};
    Tally<Fold> tally;
    team.fold(tally, terms, run);
    write_exactly(team, tally, terms, run, args.divides,
                  scatter.place_of(u32(run.begin)) + out_column);
  }
}
