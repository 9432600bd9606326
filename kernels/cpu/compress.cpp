#include "compress.h"

#include <numeric>

#include "pool.h"
#include "vectors.h"

namespace {

constexpr i64 kStretch = 8;
constexpr u64 kAllTrue = 0x0101010101010101;

i64 count_true(const char* mask, Span span) {
  i64 count = 0;
  for (i64 done = span.begin; done < span.end; done += 240) {
    u8 some = 0;  // a byte, so that a vector counts many at once
    for (i64 i = done; i < smaller(done + 240, span.end); ++i) some += mask[i] != 0;
    count += some;
  }
  return count;
}

// `rows` bounds the writing, even if the mask has changed since it was counted.
template <class Bytes> void compress_part(Compress job, Span span, Span rows, Bytes row_bytes) {
  const auto copy_row = [&](i64 to, i64 from) INLINED {
    memcpy(job.out + to * row_bytes, job.x + from * row_bytes, row_bytes);
  };
  i64 at = span.begin, row = rows.begin;
  for (; at + kStretch <= span.end && row + kStretch <= rows.end; at += kStretch) {
    const u64 word = load<u64>(job.mask + at);
    if (word == kAllTrue) {
      memcpy(job.out + row * row_bytes, job.x + at * row_bytes, kStretch * row_bytes);
      row += kStretch;
    } else if (word) {
      // A small row costs less to copy in vain than a mispredicted branch does.
      for (i64 i = at; i < at + kStretch; ++i) {
        const bool is_true = job.mask[i];
        if (row_bytes <= kCacheLine || is_true) copy_row(row, i);
        row += is_true;
      }
    }
  }
  for (; at < span.end && row < rows.end; ++at) {
    if (job.mask[at]) copy_row(row++, at);
  }
}

}  // namespace

void count_parts(const Compress& job, std::vector<i64>& starts, const Tuning& tuning) {
  const i64 parts = i64(starts.size()) - 1;
  share(parts, tuning.threads_for(job.size), [&](i64 part, i64) {
    starts[part + 1] = count_true(job.mask, part_of(job.size, part, parts));
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
}

void compress(const Compress& job, const std::vector<i64>& starts, const Tuning& tuning) {
  const i64 parts = i64(starts.size()) - 1;
  share(parts, tuning.threads_for(job.size + starts.back() * job.row_bytes), [&](i64 part, i64) {
    const Span span = part_of(job.size, part, parts), rows = {starts[part], starts[part + 1]};
    with_word(job.row_bytes, [&](auto word) {
      if (job.row_bytes != sizeof(word)) return compress_part(job, span, rows, job.row_bytes);
      compress_part(job, span, rows, Fixed<sizeof(word)>());
    });
  });
}
