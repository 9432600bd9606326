// A scatter in one launch, copy of x included, for lines of places that fit shared memory.
//
// A line is the places that one list of indices can reach: a row of x for a scatter along the last
// axis, a column for one along a leading axis. A block loads a tile of lines, and shares its cells
// among its warps. It reads a stage of updates with coalesced loads, and parts them stably by warp.
// A warp applies 32 updates a step; of the lanes that name one cell, the first folds them all.
#include "block_scan.cuh"
#include "folds.cuh"
#include "indices.cuh"
#include "panel.cuh"
#include "peers.cuh"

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
  u64 warp_bits;  // log2 of the warps in a block
  u64 cell_bits;  // that tell one warp's cells apart
  u64 marks_at, cells_at, updates_at, counters_at;  // bytes into shared memory
  Steps x_steps, out_steps, index_steps, update_steps;
  Indices indices;  // resolve to a column
  Nest<5> tiles;    // out, indices, updates, x, first line
};

constexpr int kStageLoads = 4;
constexpr int kMaxWarpBits = 5, kMaxCellBits = 14;
constexpr u32 kNoCell = ~0u;

template <class Fold> struct Tile {
  using Item = typename Fold::Item;
  using State = typename Fold::State;
  using Word = WordOf<sizeof(Item)>;
  using Bits = WordOf<sizeof(State)>;
  static constexpr int kPlaceLoads = sizeof(Word) < 8 ? 8 : 4;

  const ScatterTilesArgs& args;
  u32 lines;
  // A place holds its item's own bits while its mark is 0, and the fold's state after that.
  Bits* places;
  Mark<Fold>* marks;
  u32* cells;  // of the staged updates
  Word* updates;
  u16* counters;  // [warp that read][warp that folds]

  DEVICE void clear_marks() const {
    const u32 word_count = u32(args.cells_at - args.marks_at) / sizeof(u128);
#pragma unroll 1
    for (u32 i = threadIdx.x; i < word_count; i += blockDim.x) {
      reinterpret_cast<u128*>(marks)[i] = {};
    }
  }

  DEVICE void load_places(const char* x, const Steps& steps) const {
    Walk walk(args.places, steps, lines);
#pragma unroll 1
    for (u32 done = 0; done < walk.cell_count(); done += kPlaceLoads * blockDim.x) {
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

  // Higher bits are mixed in, or all of a warp's cells would lie in one bank.
  DEVICE u32 warp_of(u32 cell) const {
    return (cell ^ cell / kWarpSize) & ((1u << args.warp_bits) - 1);
  }

  // Each warp reads a contiguous stretch, so (warp, step, lane) is the order of the updates.
  DEVICE void read_stage(i64 index_base, i64 update_base, u32 length, u32 (&own_cells)[kStageLoads],
                         Word (&words)[kStageLoads]) const {
    const u32 first = afresh(warp_id() * kStageLoads * kWarpSize + lane_id());
    bool live[kStageLoads];
    i64 index_offsets[kStageLoads], reached[kStageLoads];
#pragma unroll
    for (int i = 0; i < kStageLoads; ++i) {
      const auto staged = args.stage.cell(first + i * kWarpSize);
      live[i] = staged.line < lines && staged.column < length;
      index_offsets[i] = index_base + args.index_steps.to(staged);
      reached[i] = args.places.index_of({staged.line, 0});
      if (live[i]) words[i] = args.updates.read<Word>(update_base + args.update_steps.to(staged));
    }
    args.indices.resolve(index_offsets, live, reached);
#pragma unroll
    for (int i = 0; i < kStageLoads; ++i) own_cells[i] = live[i] ? u32(reached[i]) : kNoCell;
  }

  // Every thread of the block must call it. Gives the part of the stage that this warp folds.
  DEVICE Range part_stage(const u32 (&own_cells)[kStageLoads],
                          const Word (&words)[kStageLoads]) const {
    u16* const own_counters = counters + warp_id() * kWarpSize;
    own_counters[lane_id()] = 0;
    __syncwarp();
    u32 ranks[kStageLoads];
#pragma unroll
    for (int i = 0; i < kStageLoads; ++i) {
      const u32 warp = warp_of(own_cells[i]);
      const u32 peers = peers_of<kMaxWarpBits>(warp, u32(args.warp_bits), own_cells[i] != kNoCell);
      ranks[i] = count_peers(own_counters, warp, peers);
    }
    __syncthreads();

    // Lane w works out the part of warp w.
    u32 size = 0, from_lower_warps = 0;
#pragma unroll 8
    for (u32 reader = 0; reader < 1u << args.warp_bits; ++reader) {
      const u32 count = counters[reader * kWarpSize + lane_id()];
      size += count;
      from_lower_warps += reader < warp_id() ? count : 0;
    }
    const u32 end = warp_prefix_sum(size);
#pragma unroll
    for (int i = 0; i < kStageLoads; ++i) {
      const u32 at = shuffle(end - size + from_lower_warps, warp_of(own_cells[i])) + ranks[i];
      if (own_cells[i] == kNoCell) continue;
      cells[at] = own_cells[i];
      updates[at] = words[i];
    }
    __syncthreads();
    return {shuffle(end - size, warp_id()), shuffle(end, warp_id())};
  }

  // The state of a cell, which is marked as taking `count` more values.
  DEVICE State open(u32 cell, u32 count) const {
    const u32 held = marks[cell];
    marks[cell] = Fold::kCounts ? (held ? held : u32(args.include_self)) + count : 1;
    if (held) return State(places[cell]);
    return args.include_self ? Fold::lift(Item(places[cell])) : Fold::identity();
  }

  DEVICE void fold_part(u32 begin, u32 end) const {
#pragma unroll 1
    for (u32 first = begin; first < end; first += kWarpSize) {
      const bool live = first + lane_id() < end;
      const u32 at = live ? first + lane_id() : first;
      const u32 cell = cells[at];
      u32 peers = peers_of<kMaxCellBits>(cell >> args.warp_bits, u32(args.cell_bits), live);
      State next = Fold::lift(Item(updates[at]));
      if constexpr (Fold::kOrderFree) next = fold_peers<Fold>(next, peers);
      if (Fold::kOverwrites ? peers >> lane_id() == 1 : is_first_of(peers)) {
        State state = Fold::step(open(cell, __popc(peers)), next);
        if constexpr (!Fold::kOrderFree && !Fold::kOverwrites) {
#pragma unroll 1
          while (peers &= peers - 1) {
            state = Fold::step(state, Fold::lift(Item(updates[first + __ffs(peers) - 1])));
          }
        }
        places[cell] = Bits(state);
      }
      __syncwarp();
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
__global__ void __launch_bounds__(kWarpSize << kMaxWarpBits)
    scatter_tiles(const __grid_constant__ ScatterTilesArgs args) {
  extern __shared__ u128 shared[];
  char* const memory = reinterpret_cast<char*>(shared);
  // Worked out at each use, since a block of 1024 has no registers to keep it in.
  const auto origin = [&] { return args.tiles.at(afresh(blockIdx.x)); };
  const auto start = origin();
  const Tile<Fold> tile = {args,
                           u32(smaller(args.tile_lines, args.line_count - start.of[4])),
                           reinterpret_cast<typename Tile<Fold>::Bits*>(memory),
                           reinterpret_cast<Mark<Fold>*>(memory + args.marks_at),
                           reinterpret_cast<u32*>(memory + args.cells_at),
                           reinterpret_cast<typename Tile<Fold>::Word*>(memory + args.updates_at),
                           reinterpret_cast<u16*>(memory + args.counters_at)};
  tile.clear_marks();
  tile.load_places(args.x ? args.x + start.of[3] : args.out + start.of[0], args.x_steps);
#pragma unroll 1
  for (u32 first = 0; first < args.list_length; first += u32(args.stage_length)) {
    const u32 length = u32(smaller(args.stage_length, args.list_length - first));
    const auto [out, indices, updates, x, first_line] = origin().of;
    u32 cells[kStageLoads];
    typename Tile<Fold>::Word words[kStageLoads];
    tile.read_stage(indices + first * args.index_steps.column,
                    updates + first * args.update_steps.column, length, cells, words);
    const Range part = tile.part_stage(cells, words);
    tile.fold_part(u32(part.begin), u32(part.end));
  }
  __syncthreads();
  tile.store_places(args.out + origin().of[0]);
}
