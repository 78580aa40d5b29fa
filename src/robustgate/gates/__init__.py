"""Judging results: policies, paired statistics and verdicts."""
