"""Network architectures, and their parameters as a point estimate or a posterior."""
