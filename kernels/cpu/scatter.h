#pragma once
#include "fold_table.h"
#include "places.h"

struct Writing {
  const FoldLoops* fold;  // null overwrites
  bool include_self;
};

// It says what scratch memory it needs before it runs, so that running cannot fail half way.
class Scatter {
 public:
  // `initial` copies x to the places, and is empty where they are x.
  Scatter(const IndexMap& map, i64 item_size, const Nest& initial, Writing writing,
          const Tuning& tuning);

  i64 bytes() const { return bytes_ + 2 * initial_.size() * item_size_; }
  i64 scratch_bytes() const { return outer_threads_ * (packed_bytes_ + part_scratch_); }
  void run(char* scratch) const;

 private:
  enum class Way { kInPlace, kFromSources, kThroughCells, kSparseSums, kSorted };

  uintptr_t to_x() const;  // from a place
  bool tables_read_x() const;
  void choose_way(const IndexMap& part);
  void write(IndexMap part, char* scratch) const;
  void write_in_place(const IndexMap& part) const;
  void write_from_sources(IndexMap part, char* scratch) const;
  void fold_through_cells(IndexMap part, char* scratch) const;

  IndexMap map_;
  Nest initial_;
  Writing writing_;
  Tuning tuning_, within_part_;
  Lines lines_;
  Way way_ = Way::kInPlace;
  bool has_twin_ = false;  // x is laid out as the places are, and has nothing else
  bool copies_by_part_ = false;
  i64 item_size_, word_, bytes_;
  i64 outer_threads_ = 1, inner_threads_ = 1, packed_bytes_ = 0, part_scratch_ = 0;
  i64 table_bytes_ = 0;
};
