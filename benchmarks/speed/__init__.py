"""`make bench`: robustgate and its peers in turn. `docs/performance.md` has the method."""
