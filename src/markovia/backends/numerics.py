"""Constants that determine results, and that all backends share. The manual derives them."""

SCALED_SEMIRING = 0  #: Sums of products of probabilities: fast, and guarded against underflow.
LOG_SEMIRING = 1  #: The same sums in log space, which cannot underflow.
MAX_PLUS_SEMIRING = 2  #: Maxima of sums of logs, for Viterbi.

#: The underflow guard. In a scaled sum this large, each dropped term is at most 1e-20 of the sum.
MIN_SCALED_SUM = 1e-80

MIXING_TOLERANCE = 1e-12  #: The distance in log space within which two boundary messages match.
TRANSFER_TOLERANCE = 1e-10  #: The same for transfer matrices: the rounding error of a whole chunk.

#: Replaces a coefficient of -inf, whose product with 0 would be NaN. Its features are 0 or >= 1.
MIN_COEFFICIENT = -1e300
