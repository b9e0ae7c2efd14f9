"""Reconstruct large integers from their residues modulo primes, by the Chinese remainder theorem."""

import functools
from collections.abc import Iterable

import numpy as np

PRIME_BITS = 30  # Each prime is above 2^30 and below 2^31.
PRIME_BATCH_SIZE = 16


@functools.cache
def get_primes(batch: int) -> list[int]:
    """Return `PRIME_BATCH_SIZE` primes, each below those of the previous batch."""
    primes: list[int] = []
    divisors = np.arange(3, 46342, 2)  # Up to the square root of 2^31.
    candidate = get_primes(batch - 1)[-1] if batch else (1 << 31) + 1
    while len(primes) < PRIME_BATCH_SIZE:
        candidate -= 2
        if (candidate % divisors).all():
            primes.append(candidate)
    return primes


def combine_residues(residues: Iterable[tuple[int, int]]) -> int:
    """Return the integer of least magnitude that agrees with each (residue, prime)."""
    value, modulus = 0, 1
    for residue, prime in residues:
        value += modulus * ((residue - value) * pow(modulus, -1, prime) % prime)
        modulus *= prime
    return value - modulus if 2 * value > modulus else value
