"""The steps from a histogram to a smooth law, which several learners share."""
