"""Training a card's model by a recipe, and studies of what each technique does."""
