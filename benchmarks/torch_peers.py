"""The jobs of on_gpu.py that plain PyTorch can do on the same card, as an expert would write them."""

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def on_card(array):
    return torch.as_tensor(array, dtype=torch.float32, device=DEVICE)


def finished(tensor):
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return tensor


def empirical_trials(probs, samples, trials):
    """For a power of two of cells. Each count is split between two halves by a binomial draw, level by level."""
    levels = [probs]
    while len(levels[-1]) > 1:
        levels.append(levels[-1].reshape(-1, 2).sum(dim=1))
    counts = torch.full((trials, 1), float(samples), device=DEVICE)
    for parents, children in zip(levels[:0:-1], levels[-2::-1], strict=True):
        left = torch.binomial(counts, (children[::2] / parents).expand_as(counts))
        counts = torch.stack([left, counts - left], dim=-1).flatten(1)
    return finished((counts / samples - probs).abs().sum(dim=1) / 2)


def tables(p):
    """The whole tables of `p[sums, terms]`, for a power of two of terms, by a tree of batched transforms."""
    level = torch.stack([1 - p, p], dim=-1)
    while level.shape[1] > 1:
        size = 2 * (level.shape[2] - 1)
        spectra = torch.fft.rfft(level, size)
        cyclic = torch.fft.irfft(spectra[:, ::2] * spectra[:, 1::2], size)
        # The transform is one cell short, so that its length is a power of two. The last cell wraps onto the first.
        last = level[:, ::2, -1:] * level[:, 1::2, -1:]
        level = torch.cat([cyclic[..., :1] - last, cyclic[..., 1:], last], dim=-1)
    return finished(level[:, 0])
