"""Drawing from a pipeline whose first output is a log density, by NUTS.

`CompiledPipeline.sample` does it all in one call. Its parts serve a caller that runs jobs of its own:

    posterior = Posterior(compiled, inputs, wrt, bounds)
    job = posterior.sample(id, options, Progress(), on_progress)
"""

from gradpipe.sampling.posterior import Posterior, sample
from gradpipe.sampling.progress import Progress

__all__ = ["Posterior", "Progress", "sample"]
