"""First drafts: each as a user would first write it, with no `estimates`, beside one form for both JAX and PyTorch."""

from benchmarks.race.drafts import fresh, studied
from benchmarks.race.drafts.notation import DRAFTS

FRESH = [name for name in DRAFTS if hasattr(fresh, name)]
STUDIED = [name for name in DRAFTS if hasattr(studied, name)]
