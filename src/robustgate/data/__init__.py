"""Photos: where they come from, how they are labelled, and how they are decoded."""
