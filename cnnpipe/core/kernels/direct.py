"""The direct route: a dot product of patch and filter at each position."""

from cnnpipe.core.kernels.activations import Place, Response, offset_of
from cnnpipe.core.kernels.compiler import inlined, kernel
from cnnpipe.core.kernels.simd import WIDTH, Vector, load, load_splat, multiply_add, store
from cnnpipe.core.kernels.sinks import Sinks, finish_rows
from cnnpipe.core.regions import Array, Size

LINE_LENGTH = 32 * 6  # Short enough to stay in the first cache, and to be summed in float32.


@inlined
def _respond(
    pixels: Array, corner: int, step: int, n_columns: int, filters: Array, pack: int, offset: Vector, line: Array
) -> None:
    """Responses to the patches at `corner`, `corner + step` and so on. Six share each load of the weights."""
    _, patch_rows, run, _ = filters.shape
    last = (n_columns - 1) * step
    for column in range(0, n_columns, 6):
        at0 = column * step
        at1, at2, at3 = min(at0 + step, last), min(at0 + 2 * step, last), min(at0 + 3 * step, last)
        at4, at5 = min(at0 + 4 * step, last), min(at0 + 5 * step, last)
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = offset
        for patch_row in range(patch_rows):
            first, taps = corner + patch_row * pixels.shape[2] * pixels.shape[3], (pack * patch_rows + patch_row) * run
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


@kernel
def convolve_directly(
    pixels: Array, images: Array, filters: Array, stride: Size, line: Array, response: Response, sinks: Sinks
) -> None:
    """`filters` is (pack, patch row, patch column × channel, lane)."""
    _, pixel_rows, pixel_columns, n_channels = pixels.shape
    output_rows, output_columns = len(sinks[0].row_cells), len(sinks[0].column_cells)
    for pack in range(len(filters)):
        for image in images:
            offset = offset_of(response, image, pack)
            for row in range(output_rows):
                for start in range(0, output_columns, LINE_LENGTH):
                    stop = min(start + LINE_LENGTH, output_columns)
                    corner = ((image * pixel_rows + row * stride[0]) * pixel_columns + start * stride[1]) * n_channels
                    _respond(pixels, corner, stride[1] * n_channels, stop - start, filters, pack, offset, line)
                    finish_rows(line, Place(image, (row, row + 1), (start, stop), pack), response, sinks)
