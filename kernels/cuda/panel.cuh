// A table in shared memory that mirrors a strided one in global memory.
#pragma once
#include "nest.cuh"

// Lines by columns in shared memory, and the order in which threads walk them.
struct Panel {
  struct Cell {
    u32 line, column;
  };
  Divisor inner;    // the extent that neighbouring threads walk
  i64 lines_inner;  // whether that is the lines
  u64 columns;
  u64 pitch;  // cells from one line to the next, padded against bank conflicts

  DEVICE Cell cell_at(u32 outer, u32 rest) const {
    return lines_inner ? Cell{rest, outer} : Cell{outer, rest};
  }
  DEVICE Cell cell(u32 number) const {
    return cell_at(inner.quotient(number), inner.remainder(number));
  }
  DEVICE u32 number_of(Cell cell) const {
    const Cell turned = cell_at(cell.line, cell.column);
    return turned.line * u32(inner.value) + turned.column;
  }
  DEVICE u32 index_of(Cell cell) const { return cell.line * u32(pitch) + cell.column; }
};

struct Steps {
  i64 line, column;
  DEVICE i64 to(Panel::Cell cell) const { return cell.line * line + cell.column * column; }
};

struct Cursor {
  u32 inner, outer, index;
  i64 offset;

  // The cell numbered `number`, or equally the distance of that many cells.
  DEVICE static Cursor at(const Panel& panel, const Steps& steps, u32 number) {
    const Panel::Cell cell = panel.cell(number);
    return {panel.inner.remainder(number), panel.inner.quotient(number), panel.index_of(cell),
            steps.to(cell)};
  }
};

// One thread's way through a panel, a block's width at a time. It adds where `cell` would divide.
struct Walk {
  Cursor cursor, stride, carry;
  u32 inner_extent, inner_end, outer_end;

  DEVICE Walk(const Panel& panel, const Steps& steps, Panel::Cell end) {
    inner_extent = u32(panel.inner.value);
    cursor = Cursor::at(panel, steps, threadIdx.x);
    stride = Cursor::at(panel, steps, blockDim.x);
    // From just past the end of one run of the inner extent to the start of the next.
    const Panel::Cell past = panel.cell_at(0, inner_extent);
    carry = Cursor::at(panel, steps, inner_extent);
    carry.index -= panel.index_of(past);
    carry.offset -= steps.to(past);
    inner_end = panel.lines_inner ? end.line : end.column;
    outer_end = panel.lines_inner ? end.column : end.line;
  }

  // The same in every thread.
  DEVICE u32 cell_count() const { return outer_end * inner_extent; }
  DEVICE bool is_over() const { return cursor.outer >= outer_end; }
  DEVICE bool is_at_cell() const { return !is_over() && cursor.inner < inner_end; }

  DEVICE void advance() {
    const bool carries = cursor.inner + stride.inner >= inner_extent;
    cursor.inner += stride.inner - (carries ? inner_extent : 0);
    cursor.outer += stride.outer + carries;
    cursor.index += stride.index + (carries ? carry.index : 0);
    cursor.offset += stride.offset + (carries ? carry.offset : 0);
  }
};
