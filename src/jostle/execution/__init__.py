"""Gets rounds of jobs done: once each, across ranks, within limits, and through interruptions."""
