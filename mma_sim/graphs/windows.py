"""The arithmetic of a convolution's or pool's window along one axis."""


def window_extent(kernel: int, dilation: int) -> int:
    return (kernel - 1) * dilation + 1


def window_count(size: int, extent: int, stride: int, before: int, after: int, ceil_mode: bool = False) -> int:
    """How many windows fit along one axis; less than 1 if none does."""
    room = size + before + after - extent
    if not ceil_mode:
        return room // stride + 1
    count = -(-room // stride) + 1
    # A last window that would start in the padding is dropped, as in PyTorch and onnxruntime.
    return count - 1 if (count - 1) * stride >= size + before else count


def adaptive_windows(size: int, count: int) -> list[range]:
    """The positions that each of an adaptive pool's `count` windows covers, as PyTorch lays them out."""
    return [range(index * size // count, -(-(index + 1) * size // count)) for index in range(count)]


def adaptive_kernel_and_stride(size: int, count: int) -> tuple[int, int]:
    """The plain pool that an adaptive one is read as. Where its windows differ, the largest stands for them all."""
    return max(map(len, adaptive_windows(size, count))), max(size // count, 1)
