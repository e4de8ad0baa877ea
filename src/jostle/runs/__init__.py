"""Gets each job done once: across ranks, within limits, and from one call to the next."""
