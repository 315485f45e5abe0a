"""Our learners again in NumPy, vectorised over trials. Each maps `counts[trials, cells]` to masses on those cells.

They work on dense cells and skip what rare data need, such as `Auto`'s refits without spikes, which favours them.
"""

import functools

import numpy as np
from peers import minimum_distance
from scipy import optimize, sparse, special


def shares(rng, counts):
    return counts / counts[0].sum()


def birge(ends, rng, counts):
    return np.repeat(
        np.add.reduceat(counts, ends[:-1], axis=1) / (np.diff(ends) * counts[0].sum()), np.diff(ends), axis=1
    )


def pick(rows, columns):
    return np.take_along_axis(rows, columns, axis=1)


def ranks(ascending, x):
    """`searchsorted` to the right, row by row, in one call."""
    lift = np.arange(len(x))[:, None] * (max(ascending.max(), x.max()) + 1)
    found = np.searchsorted((ascending + lift).ravel(), x + lift, "right")
    return found - np.arange(len(x))[:, None] * ascending.shape[1]


def by_turn(counts, stride):
    return np.pad(counts, ((0, 0), (0, -counts.shape[1] % stride))).reshape(len(counts), -1, stride)


def flat_on(below, edges):
    """The empirical law, made flat between each row's edges, from the counts below each cell."""
    cells, is_edge = np.arange(below.shape[1]), np.zeros(below.shape, bool)
    np.put_along_axis(is_edge, edges, True, axis=1)
    left = np.maximum.accumulate(is_edge * cells, axis=1)[:, :-1]
    right = np.minimum.accumulate(np.where(is_edge, cells, cells[-1])[:, ::-1], axis=1)[:, -2::-1]
    return (pick(below, right) - pick(below, left)) / ((right - left) * below[:, -1:])


def counts_below(counts):
    return np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))


def parts_for(eps):
    return int(np.ceil(2 * (1 + np.log(2 / eps)) / eps))


def heavy(counts, stride, parts):
    grid = by_turn(counts, stride)
    below, total = counts_below(grid.sum(axis=2)), counts.sum(axis=1, keepdims=True)
    marks = ranks(below, np.arange(parts + 1) * (total - 1) // parts) - 1
    coarse = flat_on(below, np.hstack([marks, marks + 1])) / total
    return (coarse[:, :, None] * grid.sum(axis=1)[:, None]).reshape(len(counts), -1)[:, : counts.shape[1]]


def unimodal_buckets(ends, pilots, rng, counts):
    first = rng.binomial(counts, 0.5)
    below = counts_below(first)
    marks = ranks(below, np.round(np.linspace(0, 1, pilots) * (below[:, -1:] - 1)))[:, :, None] - 1
    edges = np.clip(np.hstack([marks - ends, marks + 1 + ends]), 0, counts.shape[1])
    return flat_on(counts_below(counts - first), edges.reshape(len(counts), -1))


def monotone(rng, counts):
    return np.array([optimize.isotonic_regression(row, increasing=False).x for row in shares(rng, counts)])


def unimodal(rng, counts):
    below, cells, total = counts_below(counts), counts.shape[1], counts[0].sum()
    lengths, doubt = 2 ** np.arange(cells.bit_length())[:, None], np.log(cells) + 1
    ends = np.minimum(np.arange(cells) + lengths, cells)
    inside = np.maximum(below[:, ends] - below[:, None, :-1] - 1, 1e-3)
    bounds = np.log(inside / (ends - np.arange(cells))) - np.sqrt(2 * doubt / inside) - doubt / inside
    result = counts / total
    for row, best in zip(result, bounds.reshape(len(counts), -1).argmax(axis=1), strict=True):
        low, high = best % cells, ends.flat[best]
        row[low:high] = row[low:high].mean()
        row[:high] = optimize.isotonic_regression(row[:high]).x
        row[low:] = optimize.isotonic_regression(row[low:], increasing=False).x
    return result


def moments(counts):
    x, total = np.arange(counts.shape[1]), counts.sum(axis=1, keepdims=True)
    mean = (counts @ x)[:, None] / total
    return mean, (counts @ x**2)[:, None] / total - mean**2


def fourier(k, rng, counts):
    size, total, (mean, variance) = 256 * (k - 1), counts[0].sum(), moments(counts)
    size = max(size, counts.shape[1])
    spectrum = np.fft.rfft(counts, size)
    multiples = np.arange(size // 2 + 1)[:, None] / size * np.arange(1, k)
    near = 8 * variance * np.min(abs(multiples - multiples.round()) / np.arange(1, k), axis=1) ** 2 <= np.log(total) / 2
    power = spectrum.real**2 + spectrum.imag**2
    smooth = np.fft.irfft(spectrum * (near & (power >= 2.3**2 * (total - power / total))), size)[:, : counts.shape[1]]
    smooth = np.maximum(smooth, 0) * ((np.arange(counts.shape[1]) - mean) ** 2 <= 2 * variance * np.log(total))
    return smooth / smooth.sum(axis=1, keepdims=True)


def poisson_binomial(rng, counts):
    def poisson(counts):
        mean, variance = moments(counts)
        least = np.floor(mean - variance).astype(int)
        events, rate = np.arange(counts.shape[1]) - least, mean - least
        return np.exp(events * np.log(rate) - rate - special.gammaln(np.arange(events.max() + 1) + 1)[events])

    half = rng.binomial(counts, 0.5)
    training, held_out = (part / part.sum(axis=1, keepdims=True) for part in (half, counts - half))
    choice = minimum_distance(np.stack([training, poisson(half)], axis=1), held_out)
    return np.where(choice[:, None], poisson(counts), shares(rng, counts))


def sparse_or_heavy(k, eps, rng, counts):
    half = rng.binomial(counts, 0.5)
    below, total = half.cumsum(axis=1), half.sum(axis=1, keepdims=True)
    cut, parts = np.floor(eps / 8 * total), parts_for(eps)
    inside = (below > cut) & (below - half < total - cut)
    sparse = half * inside / np.sum(half * inside, axis=1, keepdims=True)
    candidates = [heavy(half, stride, parts) for stride in range(1, k)]
    fits = inside.sum(axis=1, keepdims=True) <= np.ceil(k * (k + 2) / eps) + 1
    candidates = np.stack([np.where(fits, sparse, candidates[0]), *candidates], axis=1)
    held_out = (counts - half) / (counts[0].sum() - total)
    return candidates[np.arange(len(counts)), minimum_distance(candidates, held_out)]


def strides(counts):
    """Of dense cells, every stride up to 64 is tested by one product of matrices."""
    x, total, sizes = np.arange(counts.shape[1]), counts[0].sum(), np.arange(2, 65)
    starts = np.append(0, sizes.cumsum()[:-1])
    halves = [counts @ folding for folding in foldings(len(x))]
    peaks = np.add.reduceat((halves[0] + halves[1]) ** 2, starts, axis=1) * sizes / total - total
    between = np.add.reduceat((halves[0] - halves[1]) ** 2, starts, axis=1) * sizes / total
    crowding = 1 + peaks / total
    rise = peaks - 3 * np.maximum(between - sizes - 2 * np.sqrt(2 * sizes * crowding), 0)
    passes = rise / 2 > 4.5 + 2 * (sizes - 1)
    residues = np.add.reduceat(halves[0] + halves[1] > 0, starts, axis=1, dtype=int)
    gains = rise / 2 / np.max(crowding, 1, where=passes, initial=1, keepdims=True) - 3 * (residues + np.log2(sizes))
    return np.where(passes.any(axis=1), sizes[np.where(passes, gains, -np.inf).argmax(axis=1)], 1)


@functools.cache
def foldings(cells):
    """From cells to the first and to the second half of their residues modulo twice each stride."""
    x = np.arange(cells)[:, None]
    return [
        sparse.csc_array(np.hstack([x % (2 * size) == np.arange(size) + half * size for size in range(2, 65)]) * 1.0)
        for half in range(2)
    ]


def reached(gains):
    return special.softmax(np.pad(gains.cumsum(axis=0), ((1, 0), (0, 0))), axis=0)[::-1].cumsum(axis=0)[-2::-1]


def dot(a, b):
    return np.einsum("tx,tx->t", a, b)[:, None]


def orthonormal(variable, masses, degree):
    terms, norm = [0, np.ones(masses.shape)], 0
    for _ in range(degree):
        raised = variable * terms[-1] - norm * terms[-2]
        raised -= dot(masses * raised, terms[-1]) * terms[-1]
        norm = np.sqrt(dot(masses * raised, raised))
        terms.append(raised / norm)
    return np.array(terms[2:])


def unit(masses):
    return masses / masses.sum(axis=1, keepdims=True)


def katz(turns, mean, dispersion):
    ratios = (mean + (dispersion - 1) * turns[:-1]) / (dispersion * turns[1:])
    return special.softmax(np.pad(np.log(np.maximum(ratios, 1e-17)).cumsum(axis=1), ((0, 0), (1, 0))), axis=1)


def corrected(base, z, shares, total):
    terms = orthonormal(z, base, 8)
    means, squares = np.einsum("jtx,tx->jt", terms, shares), np.einsum("jtx,jtx,tx->jt", terms, terms, shares)
    costs = np.array([0, 0, 3, 3, 2, 2, 2, 2])[:, None]
    kept = reached(total * means**2 / np.maximum(squares - means**2, 1) / 2 - costs)
    return unit(base * np.maximum(1 + np.einsum("jt,jtx->tx", kept * means, terms), 0.02)), 2 + kept[2:].sum(axis=0)


def smoothed(rough, shares, total):
    signals = np.vstack([(np.geomspace(1.5, 64, 14)[:, None] / np.arange(1, 33)) ** power for power in (4, 12)])
    logs = np.log(rough)
    widths = rough ** np.interp(dot(rough, logs**2) - dot(rough, logs) ** 2, (0.7, 1.1), (0.1, 0.35))
    terms, level = orthonormal(4 * unit(widths).cumsum(axis=1) - 2 * unit(widths), rough, 32), dot(rough, logs)
    coefficients = np.einsum("jtx,tx->tj", terms, rough * (logs - level - 1) + shares)
    evidence = -(total * coefficients**2 @ (1 / (1 + signals.T)) + np.log1p(signals).sum(axis=1)) / 2
    kept = special.softmax(evidence, axis=1) @ (signals / (1 + signals))
    step = level + np.einsum("tj,jtx->tx", kept * coefficients, terms) - logs
    return unit(rough * np.exp(np.clip(step, -1.5, 1.5))), kept.sum(axis=1)


def knots_of(below):
    total = below[0, -1]
    positions = np.round(np.sin(np.linspace(0, np.pi / 2, 13)) ** 2 * (total - 1))
    knots = ranks(below, np.tile(positions, (len(below), 1))) - 1 + (np.arange(13) == 12)
    for _ in range(4):
        low, width = knots[:, :-1], np.diff(knots)
        quarter = np.minimum(np.maximum(width // 4, 1), width // 2)
        left, middle, right = np.diff(
            [pick(below, low + step) for step in (0, quarter, width - quarter, width)], axis=0
        )
        bend = left + right - (left + middle + right) * 2 * quarter / np.maximum(width, 1)
        worst = np.argsort(np.where(width > 1, abs(bend) + 0.1 * abs(left - right), -1), axis=1)[:, -5:]
        knots = np.sort(np.hstack([knots, pick(low + width // 2, worst)]), axis=1)
    return knots


def segments(counts):
    y, total = np.arange(counts.shape[1]) + 0.5, counts[0].sum()
    below, moment = (np.pad(part.cumsum(axis=1), ((0, 0), (1, 0))) for part in (counts, counts * y))
    knots = knots_of(below)
    span, count, first = (at[:, None, :] - at[:, :, None] for at in (knots, pick(below, knots), pick(moment, knots)))
    width, count, rises = np.maximum(span, 1.0), np.maximum(count, 0), np.diff(knots) > 0
    lean, information = 2 * (first - count * knots[:, :, None]) / width - count, count * (1 - width**-2) / 3 + 3
    tilt, log_share = np.clip(lean / information, -1, 1), np.log(np.maximum(count, 1) / total)
    scores = 0.6 * (count * (log_share - np.log(width)) + tilt * lean - tilt**2 * information / 2)
    scores += 0.45 * log_share * (width > 1) - 3.8
    allowed = (span > 0) & np.pad(rises, ((0, 0), (0, 1)))[:, :, None] & np.pad(rises, ((0, 0), (1, 0)))[:, None]
    scores = np.where(allowed, scores, np.where((span == 0) & np.eye(33, k=1, dtype=bool), 0, -1e30))
    onward, chances, visits = np.zeros(knots.shape), np.zeros(scores.shape), np.zeros(knots.shape)
    for knot in reversed(range(32)):
        row = scores[:, knot, knot + 1 :] + onward[:, knot + 1 :]
        top = row.max(axis=1, keepdims=True)
        row = np.exp(row - top)
        chances[:, knot, knot + 1 :] = row / row.sum(axis=1, keepdims=True)
        onward[:, knot] = top[:, 0] + np.log(row.sum(axis=1))
    visits[:, 0] = 1
    for knot in range(32):
        chances[:, knot] *= visits[:, knot, None]
        visits += chances[:, knot]
    chances *= span > 0
    slope = 2 * chances * count / total * tilt / width**2
    level = chances * count / total * (1 - tilt) / width - slope * knots[:, :, None]
    piece = np.clip(ranks(knots, np.tile(y, (len(knots), 1))) - 1, 0, 32)
    level, slope = (pick(np.cumsum(part.sum(axis=2) - part.sum(axis=1), axis=1), piece) for part in (level, slope))
    return np.maximum(level + slope * y, 1e-30) * (y > knots[:, :1]), np.sum(
        chances * np.where(width > 1, 2.5, 1), (1, 2)
    ) - 1


def averaged(counts):
    """The mean of the candidate curves for the counts of the turns, and its degrees of freedom."""
    turns, total, (mean, variance) = np.arange(counts.shape[1]), counts[0].sum(), moments(counts)
    z, shares, (rough, freedom) = (turns - mean) / np.sqrt(variance), counts / total, segments(counts)
    rough, remote = unit(unit(rough) + 1e-9), np.log1p(mean**2 / variance / 25)[:, 0]
    candidates = [
        (*corrected(unit(np.exp(-(z**2) / 2)), z, shares, total), 0),
        (*corrected(katz(turns, mean, variance / mean), z, shares, total), remote),
        (katz(turns, mean, 1), 1 + 0 * freedom, remote - 1),
        (rough, freedom, 8),
        (*smoothed(rough, shares, total), 0),
    ]
    scores = [
        dot(counts, np.log(own + 0.2 / total / len(turns)))[:, 0] - 1.7 * used - cost for own, used, cost in candidates
    ]
    weights = special.softmax(scores, axis=0)
    return (np.einsum("ct,ct...->t...", weights, [own[part] for own in candidates]) for part in range(2))


def with_residues(curve, grid):
    """Each residue gets its share of the samples, and the shrunk first three terms of its difference in shape."""
    turns, counts, total = np.arange(grid.shape[1]), grid.sum(axis=1), grid[0].sum()
    terms, others = orthonormal(turns - (curve @ turns)[:, None], curve, 3), np.count_nonzero(counts, axis=1) - 1
    sums = np.einsum("jty,tyr->jtr", terms, grid)
    gaps = sums / np.maximum(counts, 1) - sums.sum(axis=2, keepdims=True) / total
    residues, blurs, expected = np.arange(counts.shape[1]), np.linspace(0, 1, 5), np.zeros(gaps.shape)
    blurs *= 1 + (len(residues) == 2)
    spread = np.sqrt(curve @ turns**2 - (curve @ turns) ** 2)[:, None]
    lateness = (residues - (counts @ residues)[:, None] / total) / (len(residues) * spread)
    misfits = np.sum(counts * (gaps[0] + blurs[:, None, None] * lateness) ** 2, axis=2)
    priors = ((blurs[:, None] - np.minimum(counts[:, -1] * len(residues) / total, 1)) / 0.6) ** 2
    expected[0] = -(blurs @ special.softmax(-(misfits + priors) / 2, axis=0))[:, None] * lateness
    gaps -= expected
    surplus = np.maximum(np.sum(counts * gaps**2, axis=2) - others, 0)
    signal = surplus[:, :, None] * counts / np.maximum(total - np.sum(counts**2, axis=1, keepdims=True) / total, 1)
    kept = reached((surplus - others * np.log1p(surplus / np.maximum(others, 1))) / 2 - 1)[:, :, None]
    masses = (
        curve[:, :, None]
        * (1 + np.einsum("jtr,jty->tyr", expected + kept * signal / (1 + signal) * gaps, terms) / 2) ** 2
    )
    return masses * (counts / total / masses.sum(axis=1))[:, None]


def auto(rng, counts):
    found, total, result = strides(counts), counts[0].sum(), np.empty(counts.shape)
    weights = np.append(0, special.expit(np.linspace(-5, 9, 15)))
    for stride in np.unique(found):
        own = counts[found == stride]
        grid = by_turn(own, stride)
        curve, used = averaged(grid.sum(axis=2))
        curve, used = with_residues(curve, grid).reshape(len(own), -1)[:, : own.shape[1]], used + stride - 1
        gap = np.where(
            own > 0, (own - 1) / (total - 1) / np.maximum(curve, 1e-30) * np.exp(used / total)[:, None] - 1, 0
        )
        scores = np.einsum("tx,wtx->tw", own, np.log1p(weights[:, None, None] * gap))
        scores[:, 0] += 1.5 + 0.7 * np.log(np.count_nonzero(own, axis=1))
        chances = special.softmax(scores, axis=1)
        weight = (chances @ weights * (chances[:, 0] <= 0.5))[:, None]
        result[found == stride] = (1 - weight) * curve + weight * own / total
    return result
