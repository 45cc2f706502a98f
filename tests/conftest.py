import os

import torch
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
# Tests run in two processes; more threads would only fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
torch.set_num_threads(1)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
