// Folds the tables of fold_tables into `out`. A block takes a cell for each lane, and its warps
// share the tables of that bucket.
#include "sieve.cuh"
#include "tables.cuh"

struct MergeTablesArgs {
  char* out;
  i64 include_self;
  Strips strips;  // of the cells of all buckets
  Tables tables;
  Nest<1> places;  // from those to `out`
};

// The updates of a bucket, as sieve.cuh asks for them.
template <class Fold> struct BucketItems {
  const Tables& tables;
  u32 first_cell;

  template <class Term, int N>
  DEVICE void read_for_lanes(u64 first, u64 end, u32 (&lanes)[N], Term (&terms)[N]) const {
    u32 positions[N], cells[N];
    bool live[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      positions[i] = u32(first) + i * kWarpSize + lane_id();
      live[i] = positions[i] < end;
    }
    typename Fold::Item items[N];
    tables.read(positions, live, cells, items);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      lanes[i] = live[i] ? cells[i] - first_cell : kWarpSize;
      terms[i] = TermsOf<Fold>::lift(items[i]);
    }
  }
};

template <class Fold>
__global__ void __launch_bounds__(kThreads, kIsExact<Fold> ? 2 : 4)
    merge_tables(const __grid_constant__ MergeTablesArgs args) {
  const Strips& strips = args.strips;
  const Tables& tables = args.tables;
  const Buckets& buckets = tables.buckets;
  const u32 bucket = u32(strips.first_item() >> buckets.cell_shift);
  const Range items = {buckets.start(bucket), buckets.start(bucket + 1)};
  if (!items.length()) return;

  const u32 first = buckets.first_table(bucket);
  const u32 last = first + buckets.piece_items.quotient(u32(items.length()) - 1);
  const Marks<Fold> marks = {tables.marks, bool(tables.divides)};
  Tally<Fold> tally;
#pragma unroll 4
  for (u32 table = first + warp_id(); table <= last; table += kWarps) {
    const u32 at = table * u32(tables.cell_count) + buckets.cell_of(strips.item());
    tally.add(tables.state<typename Fold::State>(at), marks[at]);
  }
  total_columns(tally, strips);
  const BucketItems<Fold> terms = {tables, buckets.cell_of(strips.first_item())};
  const Place place = {args.out + args.places.at(strips.item()).of[0], bool(args.include_self)};
  write_total(BlockSieve{{strips}}, tally, terms, items, marks.divides, place);
}
