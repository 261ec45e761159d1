"""Many kinds of job, each beside its best peer, to find where jaxreg is suddenly slow."""
