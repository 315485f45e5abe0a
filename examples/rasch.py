"""Fit a Rasch model to 100,000 made-up examinees by conditional likelihood, which needs no model of their abilities."""

import jax
import jax.numpy as jnp
import numpy as np

import jsiirv as js

EXAMINEES, ITEMS = 100_000, 40

rng = np.random.default_rng(0)
difficulty = np.linspace(-2, 2, ITEMS)
right = rng.logistic(size=(EXAMINEES, ITEMS)) < rng.gamma(4, 0.5, (EXAMINEES, 1)) - 2 - difficulty
by_item, by_score = right.mean(axis=0), np.bincount(right.sum(axis=1), minlength=ITEMS + 1) / EXAMINEES


def loss(guess):
    """Given an examinee's score, the answers have the same law at any ability, so that may be taken as 0."""
    of_answers = by_item @ jax.nn.log_sigmoid(-guess) + (1 - by_item) @ jax.nn.log_sigmoid(guess)
    return by_score @ js.poisson_binomial(logits=-guess).logpmf(jnp.arange(ITEMS + 1)) - of_answers


slope, guess = jax.jit(jax.grad(loss)), jnp.zeros(ITEMS)
for _ in range(100):
    guess -= 4 * slope(guess)
    guess -= guess.mean()
print(f"The largest error in a difficulty is {abs(guess - difficulty).max():.3f}")
