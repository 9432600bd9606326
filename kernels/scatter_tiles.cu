// A scatter in one launch, copy of x included, for lines of places that fit shared memory.
//
// A line is the places that one list of indices can reach: a row of x for a scatter along the last
// axis, a column for one along a leading axis. A block loads a tile of lines, stages their updates
// with coalesced loads, and gives each line to a warp. The warp applies 32 updates a step; of the
// lanes that name one place, the lowest folds them all in lane order.
#include "folds.cuh"
#include "indices.cuh"
#include "panel.cuh"

struct ScatterTilesArgs {
  const char* x;  // null to work in place
  char* out;
  Source updates;
  i64 include_self;
  u64 line_count;
  u64 tile_lines;
  u64 list_length;
  u64 stage_length;  // updates of one line in a stage
  Panel places, stage;
  u64 marks_at, keys_at, updates_at;  // bytes into shared memory
  Steps x_steps, out_steps, index_steps, update_steps;
  Indices indices;  // resolve to a column
  Nest<5> tiles;    // out, indices, updates, x, first line
};

constexpr int kPlaceLoads = 8;
constexpr int kStageLoads = 4;
constexpr u16 kNoColumn = 0xffff;
constexpr u32 kNoCell = ~0u;

template <class Fold> struct Tile {
  using Item = typename Fold::Item;
  using State = typename Fold::State;
  using Word = WordOf<sizeof(Item)>;
  using Bits = WordOf<sizeof(State)>;
  using Mark = WordOf<Fold::kCounts ? 4 : 1>;

  const ScatterTilesArgs& args;
  u32 lines;
  // A place holds its item's own bits while its mark is 0, and the fold's state after that.
  Bits* places;
  Mark* marks;  // the number of values folded, where the fold needs it
  u16* keys;
  Word* updates;

  DEVICE void clear_marks() const {
    const u32 word_count = u32(args.keys_at - args.marks_at) / sizeof(u128);
#pragma unroll 1
    for (u32 i = threadIdx.x; i < word_count; i += kThreads) reinterpret_cast<u128*>(marks)[i] = {};
  }

  DEVICE void load_places(const char* x, const Steps& steps) const {
    Walk walk(args.places, steps, lines);
#pragma unroll 1
    for (u32 done = 0; done < walk.length(); done += kPlaceLoads) {
      Word words[kPlaceLoads] = {};
      u32 indices[kPlaceLoads];
#pragma unroll
      for (int i = 0; i < kPlaceLoads; ++i, walk.advance()) {
        indices[i] = walk.is_at_cell() ? walk.cursor.index : kNoCell;
        if (walk.is_at_cell()) words[i] = load<Word>(x + walk.cursor.offset);
      }
      keep_loads_together();
#pragma unroll
      for (int i = 0; i < kPlaceLoads; ++i) {
        if (indices[i] != kNoCell) places[indices[i]] = Bits(words[i]);
      }
    }
  }

  DEVICE void stage_updates(i64 index_base, i64 update_base, u32 length) const {
    Panel::Cell cells[kStageLoads];
    bool live[kStageLoads], found[kStageLoads];
    i64 index_offsets[kStageLoads], columns[kStageLoads] = {};
    Word words[kStageLoads];
#pragma unroll
    for (int i = 0; i < kStageLoads; ++i) {
      cells[i] = args.stage.cell(i * kThreads + threadIdx.x);
      found[i] = live[i] = cells[i].line < lines && cells[i].column < length;
      index_offsets[i] = index_base + args.index_steps.to(cells[i]);
      if (live[i]) words[i] = args.updates.read<Word>(update_base + args.update_steps.to(cells[i]));
    }
    args.indices.resolve(index_offsets, found, columns);
#pragma unroll
    for (int i = 0; i < kStageLoads; ++i) {
      if (!live[i]) continue;
      keys[args.stage.index_of(cells[i])] = found[i] ? u16(columns[i]) : kNoColumn;
      updates[args.stage.index_of(cells[i])] = words[i];
    }
  }

  // Folds into place `at` the staged updates whose bits are set, lowest first.
  DEVICE void fold_into(u32 at, const Word* staged, u32 lanes) const {
    u32 count = marks[at];
    State state = State(places[at]);
    if (count == 0) {
      state = args.include_self ? Fold::lift(Item(places[at])) : Fold::identity();
      count = args.include_self != 0;
    }
    marks[at] = Mark(Fold::kCounts ? count + __popc(lanes) : 1);
#pragma unroll 1
    for (; lanes; lanes &= lanes - 1) {
      state = Fold::step(state, Fold::lift(Item(staged[__ffs(lanes) - 1])));
    }
    places[at] = Bits(state);
  }

  DEVICE void fold_stage(u32 length) const {
#pragma unroll 1
    for (u32 line = warp_id(); line < lines; line += kWarps) {
#pragma unroll 1
      for (u32 first = 0; first < length; first += kWarpSize) {
        const u32 staged = args.stage.index_of({line, first});
        const u32 column = first + lane_id() < length ? keys[staged + lane_id()] : kNoColumn;
        const u32 peers = __match_any_sync(kAllLanes, column);
        if (column != kNoColumn && !(peers & lanes_below())) {
          fold_into(args.places.index_of({line, column}), updates + staged, peers);
        }
        __syncwarp();
      }
    }
  }

  DEVICE void store_places(char* out) const {
#pragma unroll 2
    for (Walk walk(args.places, args.out_steps, lines); !walk.is_over(); walk.advance()) {
      if (!walk.is_at_cell()) continue;
      const u32 at = walk.cursor.index;
      const Word word = Word(marks[at] ? Fold::finish(State(places[at]), marks[at]) : places[at]);
      if (marks[at] || args.x) store(out + walk.cursor.offset, word);
    }
  }
};

template <class Fold>
__global__ void __launch_bounds__(kThreads)
    scatter_tiles(const __grid_constant__ ScatterTilesArgs args) {
  extern __shared__ u128 shared[];
  char* const memory = reinterpret_cast<char*>(shared);
  const auto [out, indices, updates, x, first_line] = args.tiles.at(blockIdx.x).of;
  const Tile<Fold> tile = {args,
                           u32(smaller(args.tile_lines, args.line_count - first_line)),
                           reinterpret_cast<typename Tile<Fold>::Bits*>(memory),
                           reinterpret_cast<typename Tile<Fold>::Mark*>(memory + args.marks_at),
                           reinterpret_cast<u16*>(memory + args.keys_at),
                           reinterpret_cast<typename Tile<Fold>::Word*>(memory + args.updates_at)};
  tile.clear_marks();
  tile.load_places(args.x ? args.x + x : args.out + out, args.x_steps);
#pragma unroll 1
  for (u32 first = 0; first < args.list_length; first += u32(args.stage_length)) {
    const u32 length = u32(smaller(args.stage_length, args.list_length - first));
    tile.stage_updates(indices + first * args.index_steps.column,
                       updates + first * args.update_steps.column, length);
    __syncthreads();
    tile.fold_stage(length);
    __syncthreads();
  }
  tile.store_places(args.out + out);
}
