"""Monte Carlo experiments on learners."""
