// What fold_tables and merge_tables share. A cell stands for one number of `out`.
//
// Where the cells are too many for one table, a pass of the sort has parted the updates into
// buckets of neighbouring cells. A bucket is cut into pieces, each with a block and a table, so a
// hot key is spread over many blocks.
#pragma once
#include "indices.cuh"
#include "marks.cuh"

struct Buckets {
  const i64* starts;  // [bucket]; unused where there is one
  u64 count;
  u64 item_count;
  u64 cell_shift;  // log2 of the cells in a bucket, rounded up
  Divisor piece_items;

  DEVICE u32 start(u32 bucket) const {
    return bucket >= count ? u32(item_count) : bucket ? u32(starts[bucket]) : 0;
  }
  // This leaves room for the pieces of every earlier bucket, with no sum over them.
  DEVICE u32 first_table(u32 bucket) const { return bucket + piece_items.quotient(start(bucket)); }
  DEVICE u32 cell_of(u64 number) const { return u32(number) & ((1u << cell_shift) - 1); }
};

struct Tables {
  char* states;  // [table][cell]
  char* marks;
  u64 cell_count;
  i64 divides;
  Buckets buckets;
  Source updates;
  Indices indices;
  Nest<3> items;  // numbers, indices, updates

  template <class State> DEVICE State& state(u32 at) const {
    return reinterpret_cast<State*>(states)[at];
  }

  // Clears `live` where an index is ignored.
  template <class Item, int N>
  DEVICE void read(const u32 (&positions)[N], bool (&live)[N], u32 (&cells)[N],
                   Item (&values)[N]) const {
    i64 offsets[3][N];
    items.locate(positions, offsets);
    auto& [numbers, index_offsets, update_offsets] = offsets;
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = live[i] ? updates.read<Item>(update_offsets[i]) : 0;
    indices.resolve(index_offsets, live, numbers);
#pragma unroll
    for (int i = 0; i < N; ++i) cells[i] = buckets.cell_of(numbers[i]);
  }
};
