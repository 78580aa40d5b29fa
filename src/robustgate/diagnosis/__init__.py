"""Why a candidate is worse than its baseline, found by measuring hybrids of the two."""
