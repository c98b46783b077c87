"""Every random draw of a campaign follows from its seed, so a step that is repeated after a crash repeats exactly."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    CHOOSE = 1
    QUERY = 2
    FIT = 3
    SCORE = 4
    OBSERVE = 5


def derive_seed(campaign_seed: int, stream: Stream, number: int) -> int:
    return int(np.random.SeedSequence([campaign_seed, stream, number]).generate_state(1)[0])
