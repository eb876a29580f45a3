"""The direct route: a dot product of patch and filter at each position."""

from cnnpipe.core.kernels.compiling import kernel
from cnnpipe.core.kernels.finishing import Response, Sink, finish_row
from cnnpipe.core.kernels.simd import WIDTH, load, load_splat, multiply_add, splat, store
from cnnpipe.core.regions import Array, Size


@kernel
def convolve_directly(
    pixels: Array, images: Array, filters: Array, stride: Size, line: Array, response: Response, sink: Sink
) -> None:
    """`filters` is (group, patch row, patch column × channel, lane)."""
    _, pixel_rows, pixel_columns, n_channels = pixels.shape
    n_groups, patch_rows, run, _ = filters.shape
    n_rows, n_columns = len(sink.row_cells), len(sink.column_cells)
    step, last = stride[1] * n_channels, n_columns - 1
    for group in range(n_groups):
        for image in images:
            for row in range(n_rows):
                # Six columns share each load of the weights; their sums fill twelve registers.
                for column in range(0, n_columns, 6):
                    at0, at1, at2 = column * step, min(column + 1, last) * step, min(column + 2, last) * step
                    at3, at4 = min(column + 3, last) * step, min(column + 4, last) * step
                    at5 = min(column + 5, last) * step
                    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = splat(0)
                    for patch_row in range(patch_rows):
                        first = (image * pixel_rows + row * stride[0] + patch_row) * pixel_columns * n_channels
                        taps = (group * patch_rows + patch_row) * run
                        for tap in range(run):
                            weights = load(filters, (taps + tap) * WIDTH)
                            sum0 = multiply_add(weights, load_splat(pixels, first + at0 + tap), sum0)
                            sum1 = multiply_add(weights, load_splat(pixels, first + at1 + tap), sum1)
                            sum2 = multiply_add(weights, load_splat(pixels, first + at2 + tap), sum2)
                            sum3 = multiply_add(weights, load_splat(pixels, first + at3 + tap), sum3)
                            sum4 = multiply_add(weights, load_splat(pixels, first + at4 + tap), sum4)
                            sum5 = multiply_add(weights, load_splat(pixels, first + at5 + tap), sum5)
                    store(line, column * WIDTH, sum0)
                    store(line, (column + 1) * WIDTH, sum1)
                    store(line, (column + 2) * WIDTH, sum2)
                    store(line, (column + 3) * WIDTH, sum3)
                    store(line, (column + 4) * WIDTH, sum4)
                    store(line, (column + 5) * WIDTH, sum5)
                finish_row(line, (image, row, 0, n_columns, group), response, sink)
