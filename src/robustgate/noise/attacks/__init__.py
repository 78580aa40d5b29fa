"""Untargeted attacks. Their names are here, so that planning a run does not import torch."""

# Whether each attack is iterative. Only an iterative one carries its successes on to larger
# budgets: FGSM can fool a model at a small budget and overshoot at a large one.
ITERATIVE = {"fgsm": False, "pgd_linf": True}
