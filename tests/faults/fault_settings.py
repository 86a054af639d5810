"""The size and the seed of the fault tests: a small sample by default, and many more cases with FAULTS=long."""

import os
import random

IS_LONG_RUN = os.environ.get("FAULTS") == "long"
SEED = int(os.environ.get("FAULT_SEED", 0))


def create_rng(*labels):
    """Return a random number generator that is seeded by `SEED` and `labels`."""
    return random.Random(" ".join(map(str, (SEED, *labels))))
