"""Questions about programs, each answered once, for every pass and both targets."""
