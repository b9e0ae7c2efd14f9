"""A binary min-heap of integers for kernels. Entry 0 holds its size."""

from montecount.jit.decorators import helper
from montecount.numerics.arrays import Longs


@helper
def push_heap(heap: Longs, key: int) -> None:
    heap[0] += 1
    index = heap[0]
    while index > 1 and heap[index >> 1] > key:
        heap[index] = heap[index >> 1]
        index >>= 1
    heap[index] = key


@helper
def pop_heap(heap: Longs) -> int:
    """Remove and return the smallest key."""
    smallest, key = heap[1], heap[heap[0]]
    index = 1
    heap[0] -= 1
    while 2 * index <= heap[0]:
        child = 2 * index + (2 * index < heap[0] and heap[2 * index + 1] < heap[2 * index])
        if heap[child] >= key:
            break
        heap[index] = heap[child]
        index = child
    heap[index] = key
    return smallest
