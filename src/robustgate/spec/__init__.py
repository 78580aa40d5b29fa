"""Validated, frozen records: what a user declares, and the words the other layers share."""
