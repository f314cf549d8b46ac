"""Convert a `ModelSpec` to unlabelled design matrices and a preconditioner for the sampler."""
