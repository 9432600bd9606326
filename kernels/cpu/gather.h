#pragma once
#include "places.h"

// Like a scatter, it says what scratch memory it needs before it runs.
class Gather {
 public:
  Gather(const IndexMap& map, Fill fill, const Tuning& tuning);

  i64 bytes() const { return bytes_; }
  i64 scratch_bytes() const { return tuning_.threads_for(bytes_) * packed_bytes_; }
  void run(char* scratch) const;

 private:
  void read(IndexMap part) const;

  IndexMap map_;
  Fill fill_;
  Tuning tuning_;
  Lines lines_;
  i64 bytes_, packed_bytes_ = 0;
};
