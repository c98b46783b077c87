"""Holding a fit without flaws against every flaw, and fitting them where the data shows one."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from biols.findings import Check, Finding
from biols.inference.diagnostics.checks import CURVE_MISSED, UNSTABLE_EFFECTS, Symptoms, all_identified, run_checks
from biols.inference.diagnostics.findings import Instrument, describe_flaws, describe_instrument
from biols.inference.diagnostics.power import least_power
from biols.inference.engines.laplace.dispersion import Dispersion
from biols.inference.engines.laplace.drawing import Drawn, draw
from biols.inference.engines.laplace.misreading import Misread, under_misreading, with_scale_error
from biols.inference.engines.laplace.modes import Mode, find_modes
from biols.inference.engines.laplace.observed import Observed
from biols.inference.engines.laplace.search import Search
from biols.inference.engines.laplace.slabs import Setting
from biols.inference.engines.laplace.turning import never_set_apart
from biols.inference.engines.laplace.units import Flawed, Units
from biols.inference.engines.latents import Latents
from biols.inference.model.graphs import GraphPrior
from biols.inference.model.priors import TRENDS
from biols.inference.posterior.parts import Chains
from biols.inference.readouts.doubt.evidence import WeightEvidence

FEWEST_ROWS = 30
"""With fewer rows left alone, the prior's doubt about the graph dwarfs any flaw's."""
NOTABLE, STRONG = (0.25, 1.25), (20.0, 3.0)
"""The odds of a flaw, and the dispersion, that call for a search; and those that the latest rows alone must show,
since they leave open flaws that the earlier ones have ruled out."""
NOTABLE_NOISE = 0.9
"""Noise in the reading is modelled once it would cost a tenth of some variable's evidence."""
NOTABLE_INFLATION = 3.0
MANY_ROWS, MOST_NEW, FEW_NEW = 1000, 4096, 1 / 8


class Examination(NamedTuple):
    checks: list[Check]
    findings: list[Finding]
    power: Tensor
    """`(d,)`: the share of each child's evidence that counts."""
    flawed: Flawed | None = None
    share: float = 1.0
    """Its weight. The posterior without flaws has the rest."""
    error: float = 0.0
    """The Monte Carlo error of its edge probabilities."""
    sound_rows: int = 0


def sound_rows(start: object, rows: int) -> int:
    """How many of the `rows` showed no flaw together before; 0 unless they are many, and few have come since."""
    passed = int(start.sound_rows) if isinstance(start, Chains) else 0
    return passed if passed > MANY_ROWS and 0 <= rows - passed <= min(FEW_NEW * passed, MOST_NEW) else 0


def examine(
    latents: Latents, weights: Tensor, noise: Tensor, prior: GraphPrior, tolerance: float, passed: int = 0
) -> Examination:
    """`weights` and `noise` are the fit's. If the first `passed` rows were sound, the latest are looked at first."""
    problem, visible = latents.problem, latents.problem.found.visible
    if problem.reading is None or not visible.any():
        return Examination([], [], torch.ones_like(noise))
    is_trained = problem.reading.error is not None or problem.reading.hides_curve
    blur = latents.noise.diagonal().clamp(min=0).sqrt()
    # Two levels far apart test a curve nowhere near the cells left alone, and no local account of its error holds.
    is_untested = bool((latents.untested_error > noise).any())
    systematic = latents.systematic_error.maximum(latents.untested_error * is_untested)
    kept = least_power(problem.statistics.free.freedom, weights, noise, blur, systematic)
    power, identified = kept if is_trained else torch.ones_like(kept), all_identified(problem.names, visible)
    if visible.sum() < 2 or (problem.statistics.free.rows * visible).max() < FEWEST_ROWS:
        return Examination([identified], [], power)

    seen, rows = visible.nonzero()[:, 0], len(problem.rows.features)
    names = [problem.names[index] for index in seen.tolist()]
    follows_values = problem.found.scale_known[seen] & (not problem.direct)
    units = Units(latents.centre[seen], noise[seen], problem.statistics.value_centre[seen], follows_values)
    start = weights[seen][:, seen] * units.scale[:, None] / units.scale
    error = latents.systematic_error[seen] / units.scale
    # Flaws come in so many shapes that one will match a decoder's error, so a flaw must explain more than all of it.
    setting = wary = Setting(prior.edge_odds(seen, start != 0), error, 1 / power[seen])

    def misread_from(search: Search) -> Misread:
        return under_misreading(search, _evidence(latents, seen, units.unit(search.now.at)))

    if is_trained:  # the readout's error has put false edges into the start, and they would teach the prior their size
        start = misread_from(Search(_observed(latents, seen, units, slice(None)), start, wary, prior.random)).weights()

    def first_look(skipped: int) -> tuple[Search, Dispersion, bool]:
        least_odds, least_dispersion = STRONG if skipped else NOTABLE
        search = Search(_observed(latents, seen, units, slice(skipped, None)), start, wary, prior.random)
        plates, dispersion = search.plates, Dispersion.of(search.now)
        chances = plates.contrast_chances[1:].tolist()  # the collapsed sampler has offsets of its own
        chances += [] if is_trained else [plates.gain_chance, plates.tail_chance]  # a decoder's errors feign both
        is_dispersed = bool((dispersion.effects > least_dispersion * wary.dispersion).any())
        is_noisy = not is_trained and bool(kept.min() < NOTABLE_NOISE)
        return search, dispersion, is_noisy or is_dispersed or max(chances) > 0.5 or search.flaw_odds() > least_odds

    skipped = 0 if is_trained else max(passed - MANY_ROWS, 0)
    search, dispersion, is_flawed = first_look(skipped)
    if is_flawed and skipped:
        search, dispersion, is_flawed = first_look(0)
    elif skipped:  # weights that were not fitted to the latest rows alone disperse them a little
        dispersion = dispersion._replace(effects=torch.ones_like(dispersion.effects))
    flawed, share, chain_error, findings, slip = None, 1.0, 0.0, [], _slip(search)
    if is_trained:
        misread = misread_from(search)
        setting = wary._replace(dispersion=misread.inflation)
        # That likelihood is local to one causal order. The chains roam over orders, and take the readout's error at
        # its worst. They count for the share of the pairs whose order the design leaves open.
        share = 1 - float(never_set_apart(search.now.is_set).triu(1).sum()) / math.comb(len(seen), 2)
        share = 1.0 if is_flawed else max(share, 0.5)
        power = power if share < 1 else power.index_put((seen,), 1 / misread.inflation)
        if not is_flawed:
            drawn = draw(misread.modes, tolerance, torch.zeros_like(follows_values))
            flawed, chain_error = units.restore(search, drawn), drawn.error
    if is_flawed:
        search.setting = setting
        drawn, search, left = _fit_flaws(search, start, tolerance)
        flawed, chain_error = units.restore(search, drawn), drawn.error
        if _fits_nowhere(left, setting):
            share = 0.5  # neither account fits, so their likelihoods cannot choose between them
        else:
            dispersion, power = left, power.index_put((seen,), 1 / left.effects.maximum(setting.dispersion))
            slip = _slip(search)
            findings = describe_flaws(names, flawed.draws, problem.found.scale_known[seen], bool(visible.all()))
    if is_untested:
        share, power = 0.5, kept
    if flawed and problem.reading.scale_error is not None:
        flawed = with_scale_error(flawed, problem.reading.scale_error[seen], prior.random)
    findings += describe_instrument(_instrument(search, is_flawed, is_trained))
    symptoms = Symptoms(names, slip, dispersion.effects / wary.dispersion, dispersion.noise / wary.dispersion)
    checks = [identified, *run_checks(symptoms, findings), *[CURVE_MISSED] * problem.reading.hides_curve]
    is_sound = not is_flawed and all(check.passed for check in checks)
    return Examination(checks, findings, power, flawed, share, chain_error, (passed or rows) * is_sound)


def _fit_flaws(search: Search, start: Tensor, tolerance: float) -> tuple[Drawn, Search, Dispersion]:
    """The first search allows for no dispersion, or a flaw would hide behind the one that it causes."""
    quadratic, setting = search.ascend(learn=True), search.setting
    is_hopeless = _fits_nowhere(Dispersion.of(search.now), setting)
    modes = [Mode(search, quadratic, 1.0)] if is_hopeless else find_modes(search, quadratic)
    dispersion = Dispersion.of(modes[0].search.now)
    inflation = dispersion.inflation.maximum(setting.dispersion)
    if (inflation / setting.dispersion).max() > NOTABLE_INFLATION:  # some of its terms may only fit what is left over
        search = Search(search.plates.observed, start, setting._replace(dispersion=inflation), search.random)
        modes = find_modes(search, search.ascend(learn=True))
    else:
        for mode in modes:
            mode.quadratic.disperse(inflation / setting.dispersion)
    is_unstable = dispersion.effects > UNSTABLE_EFFECTS * setting.dispersion
    return draw(modes, tolerance, is_unstable & (is_unstable.double().mean() > 0.5)), modes[0].search, dispersion


def _evidence(latents: Latents, seen: Tensor, unit: Tensor) -> WeightEvidence | None:
    """The readout's own, of the weights between the `seen` variables, in these units."""
    reading, visible = latents.problem.reading, latents.problem.found.visible
    if reading is None or reading.evidence is None:
        return None
    ratio = (1 / latents.problem.feature_root.norm(dim=0).clamp(min=1e-150)).index_put(
        (seen,), latents.stretch[seen] / unit
    )
    return reading.evidence.times(ratio).without(~visible.outer(visible).flatten(), 1.0)


def _slip(search: Search) -> Tensor:
    """`(d,)`: a set variable's scatter beyond the readout's error, over its natural noise."""
    excess = search.now.at["actuator"] - search.setting.reading_error.square()
    return (excess / search.slabs.variance).clamp(min=0).sqrt() * (search.slabs.known >= FEWEST_ROWS)


def _fits_nowhere(dispersion: Dispersion, setting: Setting) -> bool:
    return bool((dispersion.effects / setting.dispersion).median() > UNSTABLE_EFFECTS)


def _observed(latents: Latents, seen: Tensor, units: Units, tested: slice) -> Observed:
    rows = latents.problem.rows.take(tested)
    readings = rows.features @ (latents.unmixing[:, seen] / units.scale)
    done = rows.done[:, seen].in_units(units.value_centre, units.scale)
    noise = latents.noise[seen][:, seen] / units.scale.outer(units.scale)
    return Observed.of(
        readings,
        done,
        rows.weights,
        rows.experiment,
        latents.problem.covariates[tested],
        noise,
        is_mixed=not latents.problem.direct,
    )


def _instrument(search: Search, is_fitted: bool, is_trained: bool) -> Instrument:
    """A decoder's errors feign offsets, gains and heavy tails, so behind one these are fitted but not claimed."""
    plates = search.plates
    offsets, *others = (
        chance * (is_fitted or not index) for index, chance in enumerate(plates.contrast_chances.tolist())
    )
    gains = plates.log_gain[plates.observed.experiment].exp()
    return Instrument(
        offsets=offsets * (not is_trained),
        drift=1 - math.prod(1 - chance for chance in others[:TRENDS]),
        gain=plates.gain_chance * (is_fitted and not is_trained),
        gain_range=(float(gains.min()), float(gains.max())),
        heavy_tails=plates.tail_chance * (is_fitted and not is_trained),
        tails=plates.tails,
    )
