"""The parts of a model: priors, simulators, and running them."""
