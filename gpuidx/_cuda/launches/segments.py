"""segment_reduce: gathering, weighing and folding in one launch."""

from typing import NamedTuple

from gpuidx import _plan
from gpuidx._cuda.arrays import WIDEST_WORD
from gpuidx._cuda.launches.moves import FILL
from gpuidx._cuda.launches.names import ceil_div, fold_name, fold_word, format_name, word_name
from gpuidx._cuda.program import Builder, Operand
from gpuidx._cuda.structs import (
    THREADS,
    Divisor,
    Indices,
    Nest,
    Offsets,
    Pointer,
    Source,
    divisor,
    nest,
)
from gpuidx._dtypes import Fold


class SegmentReduceArgs(NamedTuple):
    x: Pointer
    weights: Pointer
    out: Pointer
    fill: Source
    offsets: Offsets
    indices: Indices
    x_step: int
    index_step: int
    weight_step: int
    out_step: int
    row_words: int
    block_segments: int
    strip_count: Divisor
    strip_words: Divisor
    longest_segment: int
    row: Nest


def segment_reduce(
    builder: Builder,
    x: Operand,
    offsets: Offsets,
    index: Operand | None,
    reader: Indices,
    weights: Operand | None,
    out: Operand,
    fold: Fold,
) -> None:
    rank = len(x.shape)
    weight_strides = (*(weights.strides if weights else ()), *(0,) * rank)[:rank]
    axes = _plan.axes_of(x.shape, x.strides, weight_strides, out.strides)[1:]
    runs = _plan.runs(_plan.densest_last(axes, 2), x.item_size, (1, 0, 1))
    x_step, out_step = (array.strides[0] if array.shape[0] > 1 else 0 for array in (x, out))
    word = fold_word(fold, runs.widest_word(WIDEST_WORD, x.skew, out.skew, x_step, out_step))
    row = runs.in_words(word)
    strip_count = ceil_div(_plan.size(row), builder.tuning.segment_strip_words)
    strip_words = ceil_div(_plan.size(row), strip_count)
    args = SegmentReduceArgs(
        x=x.address,
        weights=weights.address if weights else 0,
        out=out.address,
        fill=FILL,
        offsets=offsets,
        indices=reader.stepping(x_step),
        x_step=0 if index else x_step,
        index_step=index.strides[0] if index else 0,
        weight_step=weight_strides[0],
        out_step=out_step,
        row_words=_plan.size(row),
        block_segments=THREADS // strip_words,
        strip_count=divisor(strip_count),
        strip_words=divisor(strip_words),
        longest_segment=builder.tuning.longest_segment,
        row=nest(row, 3),
    )
    weight_format = "Unweighted"
    if weights:
        weight_format = format_name(fold) if weights.item_size == x.item_size else "Float32"
    parameters = fold_name(fold, word), word_name(word), weight_format
    blocks = ceil_div(offsets.segment_count, args.block_segments) * strip_count
    builder.launch("segment_reduce", parameters, blocks, args)
