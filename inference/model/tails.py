"""Student-t rows, as Gaussian ones with weights."""

from torch import Tensor

from biols.inference.model import priors

CHOICES = (priors.GAUSSIAN_TAILS, *priors.TAILS)
EM_STEPS = 4


def weigh_tails(squares: Tensor, shares: Tensor, d: int) -> tuple[Tensor, Tensor]:
    """The probability of each of the `CHOICES` of degrees of freedom, and under each the rows' weights.

    `squares` is each row's sum of `d` squared white residuals, and `shares` how much the row counts.
    """
    tails, squares = squares.new_tensor(CHOICES)[:, None], squares.clamp(min=1e-12)
    scale = tails.new_ones(tails.shape)
    for _ in range(EM_STEPS):
        weight = (tails + d) / (tails + squares / scale)
        scale = ((weight * squares) @ shares / (weight @ shares) / d)[:, None]
    constant = ((tails + d) / 2).lgamma() - (tails / 2).lgamma() - d / 2 * (tails * scale).log()
    evidence = (constant - (tails + d) / 2 * (squares / (tails * scale)).log1p()) @ shares
    return (evidence + priors.absent_or_any(len(priors.TAILS), priors.FLAW, squares)).softmax(0), weight
